package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	maxPattern = 512
	// maxOddPath bounds the work of reading one path in every way.
	maxOddPath = 8 << 10
	// anything stands for ** in a compiled pattern.
	anything = "\x00"
)

// pathPattern is the path of a rule.
type pathPattern struct {
	text string
	// globs are the forms that a reading may match: with and without a final
	// /**, and with an encoded slash kept and split at.
	globs []string
	all   bool
}

func parsePath(text string, fold bool) (*pathPattern, error) {
	decoded := unescape(text, false)
	switch {
	case strings.ContainsAny(decoded, "?#"):
		return nil, errors.New("rules match the path alone; leave out the query and fragment")
	case strings.ContainsAny(decoded, `\;`), strings.ContainsFunc(decoded, func(r rune) bool { return r < ' ' }):
		return nil, errors.New(`a path in a rule cannot hold \, ; or a control character`)
	case strings.Count(decoded, "*") != strings.Count(text, "*"):
		return nil, errors.New("a path in a rule cannot hold an encoded *")
	case slices.Contains(strings.Split(decoded, "/"), ".."):
		return nil, errors.New("a path in a rule cannot hold a .. segment")
	case len(text) > maxPattern/2:
		return nil, fmt.Errorf("a path in a rule holds at most %d bytes", maxPattern/2)
	}
	if strings.HasSuffix(text, "/") {
		text += "**"
	}
	var shown strings.Builder
	for _, c := range []byte(text) {
		if c > '~' {
			fmt.Fprintf(&shown, "%%%02X", c)
		} else {
			shown.WriteByte(c)
		}
	}
	p := &pathPattern{text: shown.String()}
	for _, how := range []quirks{0, splitEncoded} {
		glob, _ := read(text, how)
		if glob = strings.ReplaceAll(glob, "**", anything); fold {
			glob = strings.ToLower(glob)
		}
		p.all = glob == "/"+anything
		for _, g := range []string{glob, strings.TrimSuffix(glob, "/"+anything)} {
			if !slices.Contains(p.globs, g) {
				p.globs = append(p.globs, g)
			}
		}
	}
	return p, nil
}

// quirks are the ways in which servers differ when they read a path.
type quirks uint8

const (
	splitEncoded quirks = 1 << iota // %2F is a slash
	decodeAgain                     // %252F is one too
	backslashes                     // and so is \
	dropParams                      // ;x ends a segment
	trimEnds                        // a decoded NUL, ? or # ends the path; final dots and spaces go
	dropHost                        // //x/ is an authority
	allQuirks    = dropHost<<1 - 1
)

// read gives the path as a server with those quirks sees it, with no empty
// segment or final slash, and reports whether it holds a .. segment.
func read(path string, how quirks) (_ string, climbs bool) {
	path = unescape(path, how&splitEncoded == 0)
	if how&decodeAgain != 0 {
		path = unescape(unescape(path, false), false)
	}
	if how&backslashes != 0 {
		path = strings.ReplaceAll(path, `\`, "/")
	}
	if how&trimEnds != 0 {
		path = cutAny(path, "\x00?#")
	}
	if how&dropHost != 0 && strings.HasPrefix(path, "//") {
		_, path, _ = strings.Cut(strings.TrimLeft(path, "/"), "/")
	}
	var b strings.Builder
	for seg := range strings.SplitSeq(path, "/") {
		if how&dropParams != 0 {
			seg = cutAny(seg, ";")
		}
		climbs = climbs || strings.TrimRight(seg, " \t") == ".."
		if how&trimEnds != 0 {
			seg = strings.TrimRight(seg, ". \t\r\n")
		}
		if seg != "" && seg != "." {
			b.WriteByte('/')
			b.WriteString(seg)
		}
	}
	return b.String(), climbs
}

// unescape decodes %XX and, unlike net/url, carries on past a stray %, as
// servers do.
func unescape(s string, keepSlash bool) string {
	if !strings.Contains(s, "%") {
		return s
	}
	b := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
				if c == '/' && keepSlash {
					b = append(b, "%2F"...)
					continue
				}
			}
		}
		b = append(b, c)
	}
	return string(b)
}

func cutAny(s, chars string) string {
	if i := strings.IndexAny(s, chars); i >= 0 {
		return s[:i]
	}
	return s
}

// requestPath is the path of a request, read on first use. Paths are forwarded
// as sent, so an allow rule must match every reading and a deny rule any.
type requestPath struct {
	raw      string
	readings []string
	// unclear means that the path could lead anywhere on its host.
	unclear bool
}

func (q *requestPath) plain() bool {
	s := q.raw
	return strings.HasPrefix(s, "/") && isASCII(s) && !strings.ContainsAny(s, "%\\;?#\x00 \t\r\n") &&
		!strings.Contains(s, "//") && !strings.Contains(s, "./") && !strings.HasSuffix(s, ".")
}

func (q *requestPath) readAll() {
	if q.readings != nil || q.unclear {
		return
	}
	q.unclear = len(q.raw) > maxOddPath || q.raw != "" && q.raw[0] != '/'
	for how := quirks(0); how <= allQuirks && !q.unclear; how++ {
		var reading string
		if reading, q.unclear = read(q.raw, how); !slices.Contains(q.readings, reading) {
			q.readings = append(q.readings, reading)
		}
	}
}

func (p *pathPattern) match(q *requestPath, deny bool) bool {
	if p.all {
		return true
	}
	if q.plain() {
		return p.matchReading(strings.TrimSuffix(q.raw, "/"), deny)
	}
	if q.readAll(); q.unclear {
		return deny
	}
	for _, reading := range q.readings {
		if deny {
			reading = strings.ToLower(strings.ToUpper(reading)) // both ways, for ſ and ı
		}
		if p.matchReading(reading, deny) == deny {
			return deny
		}
	}
	return !deny
}

func (p *pathPattern) matchReading(path string, fold bool) bool {
	for _, g := range p.globs {
		if matchGlob(g, path, fold) || path == "" && matchGlob(g, "/", fold) {
			return true
		}
	}
	return false
}

// matchGlob follows all positions in the glob at once, so that no path can
// make it backtrack.
func matchGlob(glob, s string, fold bool) bool {
	var at [maxPattern + 2]bool
	at[0] = true
	for i := 0; ; i++ {
		alive := false
		for j := range len(glob) {
			alive = alive || at[j]
			if at[j] && (glob[j] == '*' || glob[j] == anything[0]) {
				at[j+1] = true
				// /**/ also matches a single slash.
				if glob[j] != '*' && j+1 < len(glob) && glob[j+1] == '/' && glob[j-1] == '/' && s[i-1] == '/' {
					at[j+2] = true
				}
			}
		}
		if i == len(s) || !alive {
			return i == len(s) && at[len(glob)]
		}
		c := s[i]
		if fold && 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		at[len(glob)] = false
		for j := len(glob) - 1; j >= 0; j-- {
			switch g := glob[j]; {
			case !at[j], g == anything[0]:
			case g == '*':
				at[j] = c != '/'
			default:
				at[j], at[j+1] = false, at[j+1] || g == c
			}
		}
	}
}
