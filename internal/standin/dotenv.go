package standin

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rontye/rontye/classify/secrets"
)

const nameBytes = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

var (
	assignment = pattern(`^(?:\x{FEFF})?[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.-]{0,127})[ \t]*(?:=|:[ \t])[ \t]*`)
	urlStart   = pattern(`^[a-z][a-z0-9+.:-]{0,30}://`)
	// structure is what stays of a value: references, line breaks and PEM armour.
	structure  = pattern(`\$\{\w+(?:\}|:?-)|\}$|\r?\n|\r|(?:\\r)?\\n|-----(?:BEGIN|END) [A-Z ]+-----`)
	jsonScalar = pattern(`"((?:[^"\\]|\\.)*)"(\s*:)?|(\d{7,})`)
	urlPart    = pattern(`([^/?&;#=]+)(=*)`)
	nonSpace   = pattern(`[^\s"'\x60]+`)
	plainWord  = pattern(`^[[:punct:]]*(?:\p{Lu}?[\p{Ll}\p{Lo}]{1,15}(?:[-/.,][a-z]{1,15})?|(?:[A-Z][a-z]{2,8}){1,2}[A-Z]{0,3}|[A-Z]{1,12}(?:_[A-Z0-9]{1,12})*|\d{0,4}|[^\x00-\x7f]+)[[:punct:]]*$`)
	quantity   = pattern(`^-?\d{1,6}(?:\.\d{1,3}){0,2}(?:[a-zA-Z]{1,2})?$`)
)

// setting is one assignment of a dotenv file.
type setting struct {
	field
	quote byte
}

func (s setting) value() string {
	if s.quote == '"' {
		return strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\"`, `"`, `\\`, `\`, `\$`, "$").Replace(s.text)
	}
	return s.text
}

func (c *copier) dotenv() {
	var all []setting
	unclosed := map[byte]bool{}
	for rest := (field{text: c.text, name: ".env"}); rest.text != ""; {
		line := rest.slice(0, lineEnd(rest.text))
		// A key's last line can look like an assignment of nothing.
		if m := assignment().FindStringSubmatchIndex(line.text); m != nil && !padded(line.text) {
			s, end := readValue(rest.from(m[1]), unclosed)
			s.name = line.text[m[2]:m[3]]
			all, rest = append(all, s), rest.from(m[1]+end)
			line = rest.slice(0, lineEnd(rest.text))
		}
		c.remark(line)
		rest = rest.from(min(len(line.text)+1, len(rest.text)))
	}
	// The file's own endpoints, less those that the run may have written.
	trusted := map[string]string{}
	all = slices.DeleteFunc(all, func(s setting) bool { return c.keep(s.name, s.value()) })
	for _, s := range all {
		trusted[s.name] = s.text
	}
	for _, s := range all {
		c.assign(s, func(name string) string { return trusted[name] })
	}
	for _, h := range secrets.Detect([]byte(c.text)) { // keys that span lines outside any value
		if f := (field{h.Start, c.text[h.Start:h.End], ".env", nil}); f.text != string(c.out[h.Start:h.End]) {
			c.vault.Add(c.secret(f, f.text))
		}
	}
}

func lineEnd(text string) int {
	if i := strings.IndexAny(text, "\r\n"); i >= 0 {
		return i
	}
	return len(text)
}

func padded(line string) bool {
	body := strings.TrimRight(line, "=")
	return body != line && len(line)%4 == 0 && !strings.ContainsAny(body, "=_ ") && body != strings.ToUpper(body) && body != strings.ToLower(body)
}

// readValue reads the value that rest starts with, and says where it ends.
func readValue(rest field, unclosed map[byte]bool) (s setting, end int) {
	text := rest.text
	if text != "" && strings.IndexByte("\"'`", text[0]) >= 0 && !unclosed[text[0]] {
		for i := 1; i < len(text); i++ {
			if text[i] == text[0] {
				return setting{rest.slice(1, i), text[0]}, i + 1
			}
			if text[i] == '\\' && text[0] == '"' {
				i++
			}
		}
		unclosed[text[0]] = true
	}
	text = text[:lineEnd(text)]
	if strings.HasPrefix(text, "# ") {
		text = ""
	}
	text, _, _ = strings.Cut(text, " #")
	text, _, _ = strings.Cut(text, "\t#")
	end = len(strings.TrimRight(text, " \t"))
	return setting{field: rest.slice(0, end)}, end
}

// remark keeps the plain words of a comment, and nothing of other stray text.
func (c *copier) remark(f field) {
	body := strings.TrimLeft(f.text, "\uFEFF \t")
	comment := strings.HasPrefix(body, "#")
	f = f.from(len(f.text) - len(strings.TrimLeft(body, "# \t")))
	if m := assignment().FindStringSubmatchIndex(f.text); m != nil && comment && !padded(f.text) && strings.Contains(f.text[:m[1]], "=") {
		s, end := readValue(f.from(m[1]), map[byte]bool{})
		if s.name = f.text[m[2]:m[3]]; !c.keep(s.name, s.value()) {
			c.assign(s, func(string) string { return "" })
		}
		f = f.from(m[1] + end)
	}
	announced := false // by a word such as "password:"
	for _, m := range nonSpace().FindAllStringIndex(f.text, -1) {
		switch word := f.slice(m[0], m[1]); {
		case c.keep("", word.text):
		case urlStart().MatchString(word.text):
			c.url(word.slice(0, max(len(strings.TrimRight(word.text, ".,;)>")), strings.Index(word.text, "://")+3)))
		case secrets.Detect([]byte(word.text)) != nil:
			c.hide(word, word.text)
		case !comment && strings.Trim(word.text, "-") != "" || announced && word.text != "is" || !plainWord().MatchString(word.text):
			c.disguise(word)
		}
		word := f.text[m[0]:m[1]]
		announced = secretName(word) && strings.HasSuffix(word, ":") || among(strings.ToLower(word), "password passphrase") || announced && word == "is"
	}
}

func (c *copier) assign(s setting, getenv func(string) string) {
	own := hosts{guessHosts(s.name, s.text, getenv)}
	endpoint := false
	for _, p := range c.providers {
		if slices.Contains(p.KeyVars, s.name) {
			own = append(own, variableHosts(getenv, p.BaseURLVars)...)
		}
		endpoint = endpoint || slices.Contains(p.BaseURLVars, s.name)
	}
	_, bound := c.keys[fold(s.name)]
	if !bound {
		own = append(own, secrets.IssuerHosts(s.text))
	}
	s.own = c.owners(s.name, own)
	secret := bound || holdsSecret(s.name, s.text)
	_, refers := reference(s.text)
	switch {
	case refers && s.quote != '\'' || harmless(s.text, secret) || !secret && isChoice(s.name, s.text):
	case endpoint && !strings.ContainsAny(s.text, "@?"): // without it, the key beside it is of no use
		c.detected(s.field)
	case urlStart().MatchString(s.text) && !strings.ContainsAny(s.text, " \r\n"):
		c.url(s.field)
	case !structure().MatchString(s.text) && (secret || secrets.Detect([]byte(s.text)) != nil):
		c.hide(s.field, s.value())
	default:
		if secret && !strings.Contains(s.text, "${") || secrets.Detect([]byte(s.text)) != nil {
			c.vault.Add(c.secret(s.field, s.value()))
		}
		c.shape(s)
	}
}

// shape disguises a value but for what makes it parse.
func (c *copier) shape(s setting) {
	if s.quote == '"' || !strings.HasPrefix(s.text, `{"`) && !strings.HasPrefix(s.text, `["`) {
		c.between(s.field)
		return
	}
	for _, m := range jsonScalar().FindAllStringSubmatchIndex(s.text, -1) {
		if m[6] >= 0 {
			c.disguise(s.slice(m[6], m[7]))
		} else if m[4] < 0 {
			c.between(s.slice(m[2], m[3]))
		}
	}
	c.detected(s.field)
}

// between disguises the text around a field's structure.
func (c *copier) between(f field) {
	done := 0
	for _, m := range append(structure().FindAllStringIndex(f.text, -1), []int{len(f.text), len(f.text)}) {
		if piece := f.slice(done, m[0]); strings.Trim(piece.text, " \t/:@-_.,") != "" && (done == 0 || !harmless(piece.text, true)) {
			c.disguise(piece)
		}
		done = m[1]
	}
}

// url keeps a URL's scheme, port, short words and parameter names. The host of
// a web URL stays too, so that the key beside it can be used.
func (c *copier) url(f field) {
	rest := c.userinfo(f)
	authority := rest.slice(0, strings.IndexAny(rest.text+"/", "/?#;"))
	host, _, _ := strings.Cut(authority.text, ":")
	web, done := strings.HasPrefix(f.text, "http"), 0
	if !local(authority.text) && !strings.Contains(host, "$") && !strings.HasPrefix(host, "[") {
		for label := range strings.SplitSeq(host, ".") {
			if !web || len(label) >= 16 && strings.ContainsAny(label, "0123456789") && secretURL(f.name) {
				c.disguise(authority.slice(done, done+len(label)))
				copy(c.out[authority.at+done:], strings.ToLower(string(c.out[authority.at+done:][:len(label)])))
			}
			done += len(label) + 1
		}
	}
	rest = rest.from(len(authority.text))
	rest.own = c.owners(f.name, urlHosts(f.text[:strings.Index(f.text, "://")+3]+authority.text))
	parameter := ""
	for _, m := range urlPart().FindAllStringSubmatchIndex(rest.text, -1) {
		part := rest.slice(m[2], m[3])
		named := secretName(parameter) || among(parameter, "sig signature code")
		if parameter = ""; m[5]-m[4] == 1 && m[5] < len(rest.text) && !named && len(part.text) <= 24 {
			parameter = part.text
			continue
		}
		switch {
		case named || len(part.text) >= 20 && secretURL(f.name):
			if _, refers := reference(part.text); !refers {
				c.hide(part, part.text)
			}
		case !pathWord().MatchString(part.text):
			c.between(part)
		}
	}
	c.detected(f)
}

var pathWord = pattern(`^(?:[a-z]{1,12}(?:[-_.][a-z]{1,12}){0,2}|v\d\w{0,6}|\d{1,4})$`)

// secretURL reports whether the URL of that name is itself the credential.
func secretURL(name string) bool {
	return secretName(name) || strings.Contains(strings.ToLower(name), "hook")
}

func local(authority string) bool {
	u := parseURL(authority)
	if u == nil || u.Path != "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return false
	}
	addr, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || err == nil && (addr.IsLoopback() || addr.IsUnspecified())
}

const choiceWord = `(?:[A-Z]?[a-z]{1,12}\d{0,2}|[A-Z]{1,8}\d{0,3}|\d{1,8}[a-z]?)`

// choice is a few short words and numbers, such as eu-west-1, Europe/Berlin,
// en_GB.UTF-8 or gpt-4o-mini.
var choice = pattern(`^` + choiceWord + `(?:[-_./:+]` + choiceWord + `){0,6}$`)

// isChoice reports whether a setting picks one of a public list, as its name and
// its value's form both show.
func isChoice(name, value string) bool {
	all := words(name)
	return len(all) > 0 && among(all[len(all)-1], "region location zone tz timezone locale lang language country currency env environment "+
		"stage mode level version driver dialect adapter engine format encoding charset algorithm provider model platform arch theme") &&
		choice().MatchString(value) && secrets.Detect([]byte(value)) == nil
}

// harmless reports whether a value says nothing that is worth hiding.
func harmless(value string, secretName bool) bool {
	lower := strings.ToLower(value)
	if value == "" || among(lower, "true false yes no on off 0 1 null none") && !strings.Contains(value, " ") {
		return true
	}
	return !secretName && !strings.Contains(value, " ") && (quantity().MatchString(value) || local(value) ||
		among(lower, "development production staging test testing dev prod local debug info warn warning error trace verbose silent "+
			"auto default enabled disabled json text pretty utf-8 utf8 utc en en-us en_us http https smtp tls ssl file memory sync stack "+
			"log database redis mysql postgres postgresql pgsql sqlite * /"))
}
