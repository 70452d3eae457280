package standin

import (
	"encoding/base64"
	"html"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/secrets"
)

// These formats are searched, not parsed: a secret in a comment, or in a file
// that its own program would refuse, has to be found as well.
var (
	pairKey  = pattern(`(//[^\s=]+:_?\w+|[\w.@-]+(?::_\w+)?)["']?(?:[ \t]*=[ \t]*|:[ \t]+|["']\s*:\s*|[ \t]+["'])`)
	xmlPair  = pattern(`<([\w.-]+)>\s*(?:<!\[CDATA\[(?s:(.*?))\]\]>|([^<\s](?:[^<]*[^<\s])?))|(?i)<add\s+key\s*=\s*["']([^"']+)["']\s+value\s*=\s*(?:"([^"]*)"|'([^']*)')|<add\s+value\s*=\s*"([^"]*)"\s+key\s*=\s*"([^"]+)"`)
	anyURL   = pattern(`[a-z][a-z0-9+]{1,20}://[^\s"'<>]+`)
	hostName = pattern(`^(?:https?://)?(?:[\w-]+(?:\.[\w-]+)+|localhost)(?::\d+)?(?:/\S*)?$`)
	hostKey  = pattern(`(?m)(?:^[ \t]*|")((?:https?:)?(?://)?(?:[\w-]+(?:\.[\w-]+)+|localhost)(?::\d+)?(?:/[^\s"]*?)?)"?[ \t]*:(?:\s|["{])`)
)

// maxScope bounds how far from a secret its host is looked for.
const maxScope = 4 << 10

func (c *copier) settings(kind Kind) {
	whole := field{text: c.text, name: filepath.Base(c.path)}
	switch kind {
	case XML:
		c.xml(whole)
	case Git, Settings, ByHost, "":
		c.pairs(kind, whole)
	}
	for _, m := range anyURL().FindAllStringIndex(c.text, -1) {
		if f := whole.slice(m[0], m[1]); string(c.out[m[0]:m[1]]) == f.text && !c.keep(f.name, f.text) {
			c.userinfo(f)
		}
	}
	c.detected(whole)
}

func (c *copier) pairs(kind Kind, whole field) {
	for rest := whole; ; {
		m := pairKey().FindStringSubmatchIndex(rest.text)
		if m == nil {
			return
		}
		key, at := rest.text[m[2]:m[3]], rest.at+m[2]
		if last := rest.text[m[1]-1]; last == '"' || last == '\'' {
			m[1]--
		}
		rest = rest.from(m[1])
		name := key[strings.LastIndexByte(key, ':')+1:]
		// Bundler and Composer name a credential for its host.
		bundled := strings.HasPrefix(key, "BUNDLE_") && strings.Contains(key, "__") && !among(strings.Split(key, "__")[0], "BUNDLE_BUILD BUNDLE_LOCAL BUNDLE_MIRROR BUNDLE_GEM")
		hosted := kind == ByHost && hostName().MatchString(key) && strings.HasPrefix(rest.text, `"`) && !strings.Contains(c.text[max(0, at-maxScope):at], "credHelpers")
		header := strings.HasSuffix(strings.ToLower(name), "extraheader")
		if !bundled && !hosted && !header && !credential(kind, name) {
			continue
		}
		s, end := readValue(rest.slice(0, min(len(rest.text), 16*maxScope)), map[byte]bool{})
		if s.quote == 0 && kind == ByHost && strings.ContainsAny(s.text, "{[,") || s.text == "{" || s.text == "[" {
			continue
		}
		rest, s.name = rest.from(end), name
		if s.quote == 0 && among(s.text, "| |- > >-") { // the value is on the lines that follow
			s.field = c.block(s.field, rest)
		}
		if _, refers := reference(s.text); refers || harmless(s.text, true) || c.keep(name, s.value()) || strings.HasPrefix(s.text, "${") {
			continue
		}
		var named hosts
		switch {
		case strings.HasPrefix(key, "//"):
			named = npmHosts(key)
		case bundled:
			named = urlHosts(strings.ToLower(strings.NewReplacer("___", "-", "__", ".").Replace(strings.TrimPrefix(key, "BUNDLE_"))))
		case hosted:
			named = withAPI(key)
		default:
			named = c.near(kind, at)
		}
		s.own = c.owners(name, named)
		c.credential(s, header, bundled)
	}
}

// credential reports whether a setting of that name holds one.
func credential(kind Kind, name string) bool {
	lower := strings.ToLower(name)
	if kind == Git {
		return strings.HasSuffix(lower, "token") || strings.HasSuffix(lower, "pass") || strings.HasSuffix(lower, "password")
	}
	return secretName(name) && !strings.Contains(lower, "always") && !strings.HasPrefix(lower, "credential") || lower == "npmauthident"
}

// block is a YAML scalar on the line after its key, if that is indented further.
func (c *copier) block(f, rest field) field {
	body := strings.TrimLeft(rest.text, " \t\r\n")
	at := rest.at + len(rest.text) - len(body)
	f.at, f.text = at, strings.TrimSpace(body[:lineEnd(body)])
	return f
}

// credential hides a value in the form that its client takes apart.
func (c *copier) credential(s setting, header, pair bool) {
	f, encoded := s.field, among(s.name, "_auth _password auth") || s.name == "npmAuthIdent" && !strings.Contains(s.text, ":")
	if header {
		name, value, _ := strings.Cut(f.text, ":")
		if !secretName(name) && !among(strings.ToLower(name), "authorization proxy-authorization cookie") {
			return
		}
		f = f.from(len(f.text) - len(strings.TrimLeft(value, " \t")))
	}
	if scheme, value, ok := strings.Cut(f.text, " "); ok && among(strings.ToLower(scheme), "basic bearer token") {
		f, encoded = f.from(len(f.text)-len(value)), strings.EqualFold(scheme, "basic")
	}
	if user, _, ok := strings.Cut(f.text, ":"); ok && (pair || s.name == "npmAuthIdent") && len(user) < 20 {
		f = f.from(len(user) + 1)
	}
	plain, err := base64.StdEncoding.DecodeString(f.text)
	if !encoded || err != nil || base64.StdEncoding.EncodeToString(plain) != f.text {
		c.hide(f, setting{f, s.quote}.value())
		return
	}
	user, password, ok := strings.Cut(string(plain), ":")
	if user += ":"; !ok || s.name == "_password" || len(password) < 2 || len(user) > 32 {
		user, password = "", string(plain)
	}
	if user == "" && s.name != "_password" { // the client sends it as it is
		c.hide(f, f.text)
		return
	}
	copy(c.out[f.at:], base64.StdEncoding.EncodeToString([]byte(user+c.vault.StandIn(c.secret(f, password)))))
}

// withAPI adds the names under which a forge or an image registry takes logins.
func withAPI(host string) hosts {
	u := parseURL(host)
	if u == nil {
		return nil
	}
	if u.Host == "github.com" {
		return hosts{secrets.GitHub}
	}
	return urlHosts(host, "api."+u.Host, "auth."+strings.TrimPrefix(u.Host, "index."))
}

// near finds the host of the secret at an offset: the key that it stands under,
// or else the URLs of its line, or of its section or block.
func (c *copier) near(kind Kind, at int) hosts {
	before, after := c.text[max(0, at-maxScope):at], c.text[at:min(len(c.text), at+maxScope)]
	if kind == ByHost {
		if keys := hostKey().FindAllStringSubmatch(before, -1); keys != nil {
			return withAPI(keys[len(keys)-1][1])
		}
		return nil
	}
	above, below := strings.Split(before, "\n"), strings.Split(after, "\n")
	line := above[len(above)-1] + below[0]
	if own := c.urlsIn(line); own != nil {
		return own
	}
	indent := func(s string) int { return len(s) - len(strings.TrimLeft(s, " \t")) }
	ends := func(s string) bool {
		return strings.HasPrefix(strings.TrimSpace(s), "[") || strings.TrimSpace(s) != "" && indent(s) < indent(line)
	}
	var scope []string
	for _, s := range slices.Backward(above[:len(above)-1]) {
		if indent(s) <= indent(line) {
			scope = append(scope, s)
		}
		if ends(s) {
			if key := hostKey().FindStringSubmatch(s + "\n"); key != nil {
				return urlHosts(key[1])
			}
			break
		}
	}
	for _, s := range below[1:] {
		if ends(s) {
			break
		}
		if indent(s) == indent(line) {
			scope = append(scope, s)
		}
	}
	return c.urlsIn(scope...)
}

// urlsIn leaves out comments, XML namespaces, and the registries of npm scopes,
// which take a token only under their own name.
func (c *copier) urlsIn(lines ...string) (own hosts) {
	for _, line := range lines {
		if line = strings.TrimSpace(line); line == "" || strings.ContainsAny(line[:1], "#;") || strings.Contains(line, ":registry") {
			continue
		}
		for _, u := range anyURL().FindAllString(line, -1) {
			if !c.keep("", u) {
				own = append(own, urlHosts(u)...)
			}
		}
	}
	return own
}

// xml reads Maven's elements and NuGet's <add key value>. A secret belongs to
// the URL that has its id, or where the file has none, to no host.
func (c *copier) xml(whole field) {
	type pair struct {
		field
		id string
	}
	var credentials []pair
	urls, id := map[string][]string{}, ""
	for _, m := range xmlPair().FindAllStringSubmatchIndex(c.text, -1) {
		group := func(numbers ...int) field {
			for _, n := range numbers {
				if m[2*n] >= 0 {
					return whole.slice(m[2*n], m[2*n+1])
				}
			}
			return field{}
		}
		f := group(2, 3, 5, 6, 7)
		f.name = group(1, 4, 8).text
		nuget, isURL := m[2] < 0, urlStart().MatchString(f.text)
		switch {
		case f.name == "id":
			id = f.text
		case nuget && isURL:
			urls[f.name] = append(urls[f.name], f.text)
		case f.name == "url":
			urls[id] = append(urls[id], f.text)
		case nuget && urlStart().MatchString(f.name): // under <apikeys>
			urls[f.name] = []string{f.name}
			credentials = append(credentials, pair{f, f.name})
		case nuget && secretName(f.name):
			credentials = append(credentials, pair{f, enclosing(c.text[max(0, m[0]-maxScope):m[0]])})
		case secretName(f.name) && f.name != "privateKey" || f.name == "value" && strings.Contains(c.text[max(0, m[0]-512):m[0]], "<httpHeaders>"):
			credentials = append(credentials, pair{f, id})
		}
	}
	for _, p := range credentials {
		// Braces mark a Maven reference or an encrypted password, and % a NuGet variable.
		wrapped := len(p.text) > 2 && among(strings.TrimPrefix(p.text, "$")[:1]+p.text[len(p.text)-1:], "{} %%")
		if value := html.UnescapeString(p.text); !wrapped && !harmless(value, true) && !c.keep(p.name, value) {
			p.own = c.owners(p.name, c.urlsIn(urls[p.id]...))
			if value != p.text {
				c.hide(p.field, value)
			} else {
				c.credential(setting{field: p.field}, false, false)
			}
		}
	}
}

// enclosing is the name of the last element in text that is not an <add>.
func enclosing(text string) string {
	for _, tag := range slices.Backward(strings.Split(text, "<")) {
		if name, _, ok := strings.Cut(tag, ">"); ok && !strings.ContainsAny(name, " /!") {
			return strings.ReplaceAll(name, "_x0020_", " ")
		}
	}
	return ""
}
