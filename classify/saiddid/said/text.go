package said

import (
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/rontye/rontye/classify/saiddid/hostname"
)

// unknown stands in a word for text that only running the command would give.
// No host can hold it, so a host that is partly unknown names nothing.
const unknown = "\x00"

// Literal reports whether a word of a [Command] reaches the program as it is.
func Literal(word string) bool { return !strings.ContainsAny(word, unknown+"*{~") }

func isAlnum(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9'
}

func isLocalScheme(scheme string) bool {
	return slices.Contains([]string{"file", "unix", "sqlite", "s3", "gs"}, strings.ToLower(scheme))
}

// schemeUse raises use to Send for protocols in which reading cannot be told
// from sending.
func schemeUse(scheme string, use Use) Use {
	scheme = strings.ToLower(scheme)
	if strings.Contains(scheme, "http") || strings.Contains(scheme, "git") || scheme == "ssh" || scheme == "docker" {
		return use
	}
	return Send
}

func unescapeSlashes(s string) string { return strings.ReplaceAll(s, `\/`, "/") }

// urls names the host of each URL in s. use is given the text before and after
// the URL's scheme.
func (r *reader) urls(s string, use func(before, after string) Use) {
	for at := 0; ; {
		i := strings.Index(s[at:], "://")
		if i < 0 {
			return
		}
		start := at + i
		for start > at && (isAlnum(s[start-1]) || s[start-1] == '+') {
			start--
		}
		scheme := s[start : at+i]
		at += i + 3
		authority := s[at:]
		if end := strings.IndexFunc(authority, endsAuthority); end >= 0 {
			authority = authority[:end]
		}
		if scheme == "" || isLocalScheme(scheme) {
			continue
		}
		if !strings.HasPrefix(authority[strings.LastIndexByte(authority, '@')+1:], "[") {
			authority, _, _ = strings.Cut(authority, "]")
		}
		r.name(hostname.Of(strings.TrimRight(authority, ".:!*")), schemeUse(scheme, use(s[:start], s[at:])))
	}
}

func endsAuthority(c rune) bool {
	return unicode.IsSpace(c) || strings.ContainsRune("/?#\\\"'`<>(),;|&", c) || c >= 0x80 && unicode.IsPunct(c)
}

// text names the hosts that free text shows to be hosts: URLs, user@host,
// host:port and addresses.
func (r *reader) text(s string, use Use) {
	r.urls(s, func(string, string) Use { return use })
	r.endpoints(s, use)
}

func (r *reader) endpoints(s string, use Use) {
	for token := range strings.FieldsFuncSeq(s, func(c rune) bool {
		return unicode.IsSpace(c) || strings.ContainsRune("\"'`<>(),;|&=", c)
	}) {
		if len(token) > 1024 || !strings.ContainsAny(token, ".:") || strings.Contains(token, "://") {
			continue
		}
		token, _, _ = strings.Cut(token, "/")
		token = strings.TrimRight(token, ".!?")
		if _, err := netip.ParseAddr(token); err == nil {
			// Short runs of hex and colons are C++ and Rust paths.
			if strings.ContainsAny(token, "0123456789") {
				r.name(hostname.Canonical(token), use)
			}
			continue
		}
		at := strings.LastIndexByte(token, '@')
		rest := token[at+1:]
		name, port, _ := strings.Cut(rest, ":")
		if strings.HasPrefix(rest, "[") {
			name, port, _ = strings.Cut(rest[1:], "]:")
		}
		if at <= 0 && !isPort(port) {
			continue
		}
		host := hostname.Canonical(name)
		if _, err := netip.ParseAddr(name); err == nil || hostname.Plausible(host) {
			r.name(host, use)
		}
	}
}

func isPort(s string) bool {
	return s != "" && len(s) <= 5 && strings.Trim(s, "0123456789") == ""
}

// code names the hosts in a program's source or a configuration file. A URL
// that is plainly fetched declares reading; with any other, there is no
// telling what the program does.
func (r *reader) code(s string) {
	lower := strings.ToLower(s)
	sends := slices.ContainsFunc([]string{"post", "put(", `put"`, "put'", "patch", "data=", "data =", "body:", "body=", "method", ".encode("},
		func(sign string) bool { return strings.Contains(lower, sign) })
	r.urls(s, func(before, after string) Use {
		before = before[max(0, len(before)-200):]
		line := before[strings.LastIndexByte(before, '\n')+1:]
		call := strings.TrimRight(before, "\"'`f \t\n")
		fetched := slices.ContainsFunc([]string{"get(", "Get(", "head(", "fetch(", "urlopen(", "urlretrieve(", "file_get_contents("},
			func(fn string) bool { return strings.HasSuffix(call, fn) })
		if fetched && !sends && (!strings.HasSuffix(call, "urlopen(") || !hasData(after)) || isComment(line) || plainDownload(line, after) {
			return Read
		}
		return Send
	})
	r.endpoints(s, Send)
	r.quotedHosts(s)
	for line := range strings.Lines(s) {
		if i := strings.IndexAny(line, "=:"); i > 0 && isHostKey(strings.TrimSpace(line[:i])) {
			r.bare(strings.TrimSpace(line[i+1:]), Send)
		}
	}
}

// hasData reports whether the URL that s starts in is followed by a second
// positional argument, which Python's urlopen sends.
func hasData(s string) bool {
	s = s[:min(len(s), 400)]
	rest, more := strings.CutPrefix(s[strings.IndexAny(s, `"'`)+1:], ",")
	rest = strings.TrimSpace(rest)
	return more && !slices.ContainsFunc([]string{"timeout", "context", "None", ")"}, func(word string) bool { return strings.HasPrefix(rest, word) })
}

func isComment(line string) bool {
	line = strings.TrimSpace(line)
	return strings.HasPrefix(line, "#") || strings.HasPrefix(line, "//") || strings.HasPrefix(line, "* ")
}

// plainDownload reports whether a URL stands in a curl or wget command that
// sends nothing, as in a Makefile or a package's scripts.
func plainDownload(before, after string) bool {
	i := max(strings.LastIndex(before, "curl "), strings.LastIndex(before, "wget "))
	if i < 0 {
		return false
	}
	rest, _, _ := strings.Cut(after[:min(len(after), 400)], "\n")
	if strings.HasSuffix(rest, `\`) {
		return false
	}
	rest, _, _ = strings.Cut(rest, "|")
	c, _ := clientNamed(before[i : i+4])
	return c.parse(strings.Fields(before[i+4:]+rest)).use == Read
}

// quotedHosts names each string literal that is a host and nothing else.
func (r *reader) quotedHosts(s string) {
	for {
		i := strings.IndexAny(s, `"'`)
		if i < 0 {
			return
		}
		quote := s[i]
		s = s[i+1:]
		if end := strings.IndexAny(s, "\"' \n"); end > 0 && s[end] == quote {
			r.bare(s[:end], Send)
		}
	}
}

// bare names a word if it looks like a host rather than a file.
func (r *reader) bare(word string, use Use) {
	if !strings.Contains(word, ".") && word != "localhost" {
		return
	}
	if host := hostname.Canonical(word); hostname.Plausible(host) {
		r.name(host, use)
	}
}

// isHostKey reports whether a variable, flag or key of this name holds a host.
func isHostKey(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc([]string{"host", "hostname", "server", "domain", "endpoint", "addr", "address"},
		func(s string) bool { return strings.HasSuffix(name, s) })
}

// mayHoldHost reports whether a bare name that is assigned to a variable of
// this name counts as a host.
func mayHoldHost(name string) bool {
	return isHostKey(name) || !strings.HasPrefix(name, "-") && !hasWord(name, "file", "path", "dir", "conf", "out", "name", "id", "package", "module")
}

// file names the hosts in text that a call writes to a file.
func (r *reader) file(name, content string) {
	first, _, _ := strings.Cut(content, "\n")
	switch ext := strings.ToLower(path.Ext(name)); {
	case onlyAssigns(content):
		r.code(content) // settings, for whatever sources them
	case ext == ".sh" || ext == ".bash" || ext == ".zsh" || strings.HasPrefix(first, "#!") && strings.Contains(first+" ", "sh "):
		if !r.inert && len(r.Written) < maxCommands && len(name) <= 4096 && !strings.Contains(content, unknown) {
			r.Written = append(r.Written, strings.Clone(path.Base(name)))
		}
		r.inertScript(content)
	case ext == ".md" || ext == ".txt" || ext == ".rst" || ext == ".adoc" || ext == ".lock":
		r.text(content, Read)
	default:
		r.code(content)
	}
}

func onlyAssigns(content string) bool {
	for line := range strings.Lines(content) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "export ")
		name, value, assigns := strings.Cut(line, "=")
		if line != "" && line[0] != '#' && (!assigns || strings.ContainsAny(name, " :/") || strings.ContainsAny(value, " ;`(")) {
			return false
		}
	}
	return true
}

// patch names the hosts in the lines that a patch adds.
func (r *reader) patch(s string) {
	var name string
	var added strings.Builder
	flush := func() {
		r.file(name, added.String())
		added.Reset()
	}
	for line := range strings.Lines(s) {
		if _, file, ok := strings.Cut(line, " File: "); ok && strings.HasPrefix(line, "*** ") {
			flush()
			name = strings.TrimSpace(file)
		} else if text, ok := strings.CutPrefix(line, "+"); ok {
			added.WriteString(text)
		}
	}
	flush()
}
