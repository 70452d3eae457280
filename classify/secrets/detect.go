package secrets

import (
	"bytes"
	"net/url"
	"slices"
	"strings"
	"sync"
)

const (
	kindKey   = "a private key"
	kindURL   = "a password from a URL"
	kindJWT   = "a JSON web token"
	kindAWSID = "an AWS key id"
)

// Hit is a secret that its form gives away.
type Hit struct {
	Start, End int
	Kind       string // such as "a GitHub token"
	hosts      Hosts
	rank       rank
}

// anchors are bytes that ordinary text has few of. Each detector's mark holds
// one after its first byte, so the search runs at the speed of IndexByte.
const anchors = "_-IJG9"

type detector struct {
	mark   string
	anchor int // its offset in mark
	// read appends what it finds at a mark, and says how far it has read.
	read func(hits []Hit, text []byte, at int) ([]Hit, int)
}

// detectors are filed by anchor and by the byte before it.
var detectors = sync.OnceValue(func() *[len(anchors)][128][]detector {
	var table [len(anchors)][128][]detector
	add := func(mark string, read func([]Hit, []byte, int) ([]Hit, int)) {
		at := 1 + strings.IndexAny(mark[1:], anchors)
		list := &table[strings.IndexByte(anchors, mark[at])][mark[at-1]]
		*list = append(*list, detector{mark, at, read})
	}
	for _, is := range issuers() {
		add(is.prefix, is.read)
	}
	add("PRIVATE KEY", readKey)
	add("secret_access_key", readAWSSecret)
	add("SECRET_ACCESS_KEY", readAWSSecret)
	return &table
})

// Detect finds issuers' tokens, the lines of private keys, and passwords in
// URLs. The hits are in order and do not overlap.
func Detect(text []byte) []Hit {
	if len(text) < 2*minLength {
		return nil
	}
	var hits []Hit
	table := detectors()
	for a := range table {
		for i := 1; i < len(text); i++ {
			n := bytes.IndexByte(text[i:], anchors[a])
			if n < 0 {
				break
			}
			i += n
			for _, d := range table[a][text[i-1]&127] {
				if at := i - d.anchor; at >= 0 && text[at] == d.mark[0] && hasPrefix(text[at:], d.mark) {
					var end int
					if hits, end = d.read(hits, text, at); end > i {
						i = end - 1
						break
					}
				}
			}
		}
	}
	hits = readURLs(hits, text)
	if len(hits) < 2 {
		return hits
	}
	slices.SortStableFunc(hits, func(a, b Hit) int { return a.Start - b.Start })
	kept := hits[:1]
	for _, h := range hits[1:] {
		switch last := &kept[len(kept)-1]; {
		case h.Start >= last.End:
			kept = append(kept, h)
		case h.Kind == kindURL && h.End == last.End && last.hosts == nil:
			last.hosts = h.hosts
		default:
			last.End = max(last.End, h.End)
		}
	}
	return kept
}

// span is the end of the run of bytes from i on that are in a class.
func span(text []byte, i int, in func(byte) bool) int {
	for i < len(text) && in(text[i]) {
		i++
	}
	return i
}

// startsWord takes an escape, such as \n or %3D, for the space that it spells.
func startsWord(text []byte, at int) bool {
	return at == 0 || !isAlnum(text[at-1]) || at >= 2 && text[at-2] == '\\' || at >= 3 && text[at-3] == '%'
}

func (is issuer) read(hits []Hit, text []byte, at int) ([]Hit, int) {
	if !startsWord(text, at) {
		return hits, 0
	}
	from := at + len(is.prefix)
	end := span(text[:min(len(text), from+is.max+1)], from, is.in)
	for end > from && text[end-1] == '.' {
		end--
	}
	if end-from < is.min {
		return hits, 0
	}
	body, before := string(text[from:end]), text[:at]
	if len(body) > is.max || end < len(text) && isAlnum(text[end]) || placeholder(body) || wordy(body) {
		return hits, end
	}
	h := Hit{at, end, is.kind, is.hosts, detected}
	switch is.kind {
	case kindAWSID: // a signature or a presigned URL shows it to anyone
		if bytes.HasSuffix(before, []byte("Credential=")) || bytes.HasSuffix(before, []byte("AWSAccessKeyId=")) {
			return hits, end
		}
	case kindJWT:
		if strings.Count(body, ".") != 2 || !strings.Contains(body, ".eyJ") || inQuery(before) {
			return hits, end
		}
		h.rank = issued
	}
	return append(hits, h), end
}

// wordy reports whether a token's body is an identifier, with no digit and
// words of one case.
func wordy(body string) bool {
	return !strings.ContainsAny(body, "0123456789") && strings.ContainsAny(body, "-_") &&
		(body == strings.ToLower(body) || body == strings.ToUpper(body))
}

func inQuery(before []byte) bool {
	name, ok := bytes.CutSuffix(before[max(0, len(before)-32):], []byte("="))
	i := bytes.LastIndexAny(name, "?&")
	return ok && i >= 0 && span(name, i+1, isWord) == len(name)
}

func isBase64(c byte) bool { return isAlnum(c) || c == '+' || c == '/' }

// readAWSSecret goes by the name beside the key, which has no prefix.
func readAWSSecret(hits []Hit, text []byte, at int) ([]Hit, int) {
	const length = 40
	start := span(text, at+len("secret_access_key"), func(c byte) bool { return strings.IndexByte(" \t\"'\\:=", c) >= 0 })
	end := span(text, start, isBase64)
	if end-start == length && Strong(string(text[start:end])) {
		return append(hits, Hit{start, end, "an AWS secret key", nil, detected}), end
	}
	return hits, 0
}

// readKey gives each line of a PEM block a hit of its own. Agents show files
// with line numbers, indents or escapes between the lines, and a model moves
// lines one by one, so a token for the whole block would restore wrongly.
func readKey(hits []Hit, text []byte, at int) ([]Hit, int) {
	const minLine, maxGap = 40, 256
	i := at + len("PRIVATE KEY")
	if !bytes.Contains(text[max(0, at-32):at], []byte("--BEGIN ")) || !hasPrefix(text[i:], "--") && !hasPrefix(text[i:], " BLOCK--") {
		return hits, 0
	}
	first, last := len(hits), i
	var short Hit // the best candidate for a last, shorter line
	for i < len(text) && i-last < maxGap {
		if hasPrefix(text[i:], "--END ") {
			if short.End > 0 && len(hits) > first {
				hits = append(hits, short)
			}
			break
		}
		start := i
		for i = span(text, i, isBase64); hasPrefix(text[i:], `\/`); {
			i = span(text, i+2, isBase64)
		}
		if i == start {
			if i++; text[start] == '\\' && i < len(text) && isLower(text[i]) {
				i++
			}
			continue
		}
		i = span(text, i, func(c byte) bool { return c == '=' })
		if n := i - start; text[start] == '+' && (n%4 == 1 || n == 71) { // a diff's mark
			start++
		}
		switch line := text[start:i]; {
		case len(line) >= minLine && bytes.ContainsFunc(line, func(r rune) bool { return isUpper(byte(r)) }):
			hits, last, short = append(hits, Hit{start, i, kindKey, nil, detected}), i, Hit{}
		case len(line)%4 == 0 && span(line, 0, isDigit) < len(line) && i < len(text) && strings.IndexByte("\r\n\\\"' -", text[i]) >= 0:
			short = Hit{start, i, kindKey, nil, unblocked}
		}
	}
	// A key starts with its public half or a fixed header, which a certificate
	// or another key may repeat.
	lines := hits[first:]
	for n := range lines {
		if n < len(lines)/4 {
			lines[n].rank = unblocked
		}
	}
	return hits, last
}

// readURLs finds the password in scheme://user:password@host.
func readURLs(hits []Hit, text []byte) []Hit {
	const maxUserinfo = 1024
	for i := 0; ; i++ {
		n := bytes.IndexByte(text[i:], '@')
		if n < 0 {
			return hits
		}
		i += n
		start := i
		for start > 0 && i-start < maxUserinfo && inUserinfo(text[start-1]) {
			start--
		}
		if !bytes.HasSuffix(text[:start], []byte("://")) {
			i = span(text, i, inUserinfo) - 1
			continue
		}
		// A password may hold "@" too: the host follows the last one.
		i += bytes.LastIndexByte(text[i:span(text, i, func(c byte) bool { return inUserinfo(c) && c != ',' && c != '?' })], '@')
		user, password, _ := strings.Cut(string(text[start:i]), ":")
		host := strings.ToLower(string(text[i+1 : span(text, i+1, isDotted)]))
		plain, err := url.PathUnescape(password)
		if err != nil {
			plain = password
		}
		if password != user && Strong(plain) && !strings.ContainsAny(password, "{}[]") {
			hits = append(hits, Hit{i - len(password), i, kindURL, oneHost(strings.TrimRight(host, ".")), detected})
		}
	}
}

func inUserinfo(c byte) bool {
	return c > ' ' && c < 127 && (isAlnum(c) || strings.IndexByte("/\\\"'`<>", c) < 0)
}
