package secrets

import (
	"slices"
	"strings"
)

// Strong reports whether a value is particular enough to be looked for in
// traffic. Short values, placeholders and the likes of "postgres" or
// "Password123" are not: they also occur in honest text.
func Strong(value string) bool {
	const long = 16
	if len(value) < minLength || placeholder(value) {
		return false
	}
	lower := strings.ToLower(value)
	rest := lower
	for word := range strings.FieldsSeq(`password passw0rd p@ssw0rd p@ssword passwd pass secret postgresql postgres
		mysql mariadb mongodb mongo redis rabbitmq minio administrator admin root user guest development default
		localhost local testing test demo dummy fake super token key api dev qwerty letmein welcome access my`) {
		rest = strings.ReplaceAll(rest, word, "")
	}
	rest = strings.Trim(rest, "-_.!@# ")
	if counting := "01234567890"; strings.Contains(counting, rest) && len(value) < 24 {
		return false
	}
	if len(value) >= long {
		return true
	}
	// A short one must be more than a word, a number or a name with hyphens.
	letters := strings.ContainsFunc(lower, func(r rune) bool { return r >= 'a' })
	mixedCase := value[1:] != lower[1:] && value != strings.ToUpper(value)
	return letters && (mixedCase || strings.ContainsAny(value, "0123456789"))
}

// placeholder reports whether a value stands where a secret would.
func placeholder(value string) bool {
	lower := strings.ToLower(value)
	if strings.Count(value, value[:1]) == len(value) || strings.Contains(value, tokenPrefix) ||
		value[0] == '$' && strings.ToUpper(value) == value || value[0] == '<' && strings.HasSuffix(value, ">") {
		return true
	}
	return slices.ContainsFunc([]string{
		"${", "$(", "{{", "xxxxxx", "****", "...", "example", "changeme", "change-me", "change_me",
		"placeholder", "redacted", "your-", "your_", "yourpass",
	}, func(mark string) bool { return strings.Contains(lower, mark) })
}
