package guard

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
)

// maxWrapping bounds JSON inside the strings of JSON.
const maxWrapping = 4

func (g *Guard) toolRules(p *flow.Process) []config.ToolRule {
	rules := g.outer.tools
	if g.shared != nil {
		rules = g.shared.Tools()
	}
	for _, s := range g.inner(p) {
		rules = slices.Concat(rules, s.tools)
	}
	return rules
}

// deniedTool returns the first rule that refuses a call as the record names it,
// and what the agent is told. Both are empty if the call may go on.
func deniedTool(rules []config.ToolRule, c classify.Call) (rule, reason string) {
	if len(rules) == 0 {
		return "", ""
	}
	r := readCall(c)
	for _, rule := range rules {
		if r.named(rule.Name) && (rule.Match == nil || r.matches(rule.Match)) {
			why := cmp.Or(rule.Reason, "the user does not allow this call")
			return ruleTools + ": " + cmp.Or(rule.Reason, rule.Name), why
		}
	}
	return "", ""
}

// reading is every name and text that a call can be taken for.
type reading struct{ names, texts []string }

func readCall(c classify.Call) *reading {
	r := &reading{names: []string{c.Name}, texts: []string{c.Args}}
	if c.Namespace != "" {
		r.names = append(r.names, c.Namespace+"."+c.Name, c.Namespace+"__"+c.Name)
	}
	root, err := jsontree.Parse([]byte(c.Args))
	if err != nil { // a program, or JSON that the agent may yet repair
		r.program(c.Args)
		return r
	}
	if root.Get("arguments").Exists() { // a call wrapped in another
		r.names = append(r.names, root.Get("name").Str())
	}
	r.value(root, maxWrapping)
	return r
}

func (r *reading) named(pattern string) bool {
	pattern = strings.ToLower(cmp.Or(pattern, "*"))
	return slices.ContainsFunc(r.names, func(name string) bool {
		// The pattern was checked on loading. A slash in a name must not stop "*".
		ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(strings.ToLower(name), "/", "\x00"))
		return ok
	})
}

func (r *reading) matches(re *regexp.Regexp) bool {
	return slices.ContainsFunc(r.texts, re.MatchString)
}

func (r *reading) value(v jsontree.Value, wrapping int) {
	switch {
	case v.IsString():
		r.text(v.Str(), wrapping)
	case v.IsObject():
		for _, member := range v.Members() {
			r.value(member, wrapping)
		}
	case v.IsArray():
		var words []string // a command may come as a list of words
		for _, item := range v.Items() {
			if r.value(item, wrapping); item.IsString() {
				words = append(words, item.Str())
			}
		}
		r.texts = append(r.texts, strings.Join(words, " "))
	}
}

func (r *reading) text(s string, wrapping int) {
	r.texts = append(r.texts, s)
	if strings.Contains(s, "\\\n") { // a shell joins such lines
		r.texts = append(r.texts, strings.ReplaceAll(s, "\\\n", ""))
	}
	if wrapping > 0 && strings.HasPrefix(strings.TrimSpace(s), "{") {
		if root, err := jsontree.Parse([]byte(s)); err == nil {
			r.value(root, wrapping-1)
		}
	}
}

// program takes the tools that JavaScript calls, and its string literals. The
// whole of it is decoded as well, since a quote in a comment or a regular
// expression throws the search for literals off.
func (r *reading) program(src string) {
	for _, rest := range strings.Split(src, "tools.")[1:] {
		if end := strings.IndexAny(rest, "( \t\n"); end > 0 {
			r.names = append(r.names, rest[:end])
		}
	}
	r.text(unescape(src), 0)
	var list []string // literals with only commas between them
	for {
		start := strings.IndexAny(src, "\"'`")
		if start < 0 || strings.TrimSpace(src[:start]) != "," {
			r.texts, list = append(r.texts, strings.Join(list, " ")), nil
		}
		if start < 0 {
			return
		}
		end := start + 1
		for ; end < len(src) && src[end] != src[start]; end++ {
			if src[end] == '\\' {
				end++
			}
		}
		list = append(list, unescape(src[start+1:min(end, len(src))]))
		r.text(list[len(list)-1], maxWrapping)
		src = src[min(end+1, len(src)):]
	}
}

// unescape decodes the escapes of JavaScript and JSON. As there, a backslash
// before any other character stands for nothing.
func unescape(s string) string {
	var b strings.Builder
	for {
		i := strings.IndexByte(s, '\\')
		if i < 0 || i == len(s)-1 {
			return b.String() + s
		}
		b.WriteString(s[:i])
		s = s[i:]
		if digits, _, closed := strings.Cut(s[:min(len(s), 12)], "}"); closed && strings.HasPrefix(s, `\u{`) {
			if c, err := strconv.ParseUint(digits[3:], 16, 21); err == nil {
				b.WriteRune(rune(c))
				s = s[len(digits)+1:]
				continue
			}
		}
		c, _, rest, err := strconv.UnquoteChar(s, 0)
		switch {
		case err == nil && s[1] != 'a' && s[1] != 'U': // those two are Go's alone
			b.WriteRune(c)
		case s[1] == '\n':
			rest = s[2:]
		default:
			rest = s[1:]
		}
		s = rest
	}
}
