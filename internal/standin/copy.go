package standin

import (
	"bytes"
	"encoding/binary"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/rontye/rontye/classify/secrets"
)

// Kind is the format of a file that mixes settings with secrets.
type Kind string

// The kinds.
const (
	Dotenv Kind = "dotenv"
	// Settings is a package manager's file in INI, TOML, YAML or properties form.
	Settings Kind = "settings"
	// ByHost is JSON or YAML in which credentials stand under their host's name.
	ByHost Kind = "by-host"
	XML    Kind = "xml"
	Git    Kind = "git"
)

// KindOf tells a file's kind by its name, or returns "".
func KindOf(path string) Kind {
	name, dir := strings.ToLower(filepath.Base(path)), strings.TrimPrefix(strings.ToLower(filepath.Base(filepath.Dir(path))), ".")
	switch {
	case name == ".env" || strings.HasPrefix(name, ".env."):
		return Dotenv
	case among(strings.TrimPrefix(name, "."), "npmrc yarnrc yarnrc.yml bunfig.toml pip.conf pip.ini pypirc uv.toml gradle.properties gemrc"),
		dir == "cargo" && among(name, "config config.toml"), dir == "bundle" && name == "config", dir == "pnpm" && name == "rc":
		return Settings
	case dir == "gh" && name == "hosts.yml", dir == "docker" && name == "config.json", dir == "composer" && among(name, "auth.json config.json"):
		return ByHost
	case name == "settings.xml" || name == "nuget.config":
		return XML
	case among(name, ".gitconfig config.worktree"), name == "config" && (strings.HasSuffix(dir, "git") || strings.Contains(filepath.ToSlash(path), "/.git/modules/")):
		return Git
	}
	return ""
}

// Copy returns content with stand-ins for its secrets, at the same length, or
// nil if there is nothing to hide. An empty kind is told from path, and failing
// that is Settings. The secrets become known to the vault, and those whose host
// the file or a binding names can be used through the swap.
//
// If keep is not nil, it says which values stay, such as those that the run
// wrote itself. No value that stays says where another may go.
func (r *Run) Copy(kind Kind, path string, content []byte, keep func(name, value string) bool) []byte {
	if kind == "" {
		kind = KindOf(path)
	}
	if keep == nil {
		keep = func(string, string) bool { return false }
	}
	text, widen := narrow(content)
	c := &copier{Run: r, path: path, text: string(text), out: bytes.Clone(text), keep: keep}
	if kind == Dotenv {
		c.dotenv()
	} else {
		c.settings(kind)
	}
	if bytes.Equal(c.out, text) {
		return nil
	}
	return widen(c.out)
}

// narrow gives UTF-16 a byte for each unit, and the way back.
func narrow(content []byte) (text []byte, widen func([]byte) []byte) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(content, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return content, func(out []byte) []byte { return out }
	}
	for i := 2; i+1 < len(content); i += 2 {
		text = append(text, byte(min(order.Uint16(content[i:]), 0x80)))
	}
	return text, func(out []byte) []byte {
		wide := bytes.Clone(content)
		for i, c := range out {
			if c != text[i] {
				order.PutUint16(wide[2+2*i:], uint16(c))
			}
		}
		return wide
	}
}

// copier writes stand-ins over a copy of one file.
type copier struct {
	*Run
	path string
	text string
	out  []byte
	keep func(name, value string) bool
}

// field is a piece of the text, and what is known of it.
type field struct {
	at   int
	text string
	name string
	own  secrets.Hosts
}

func (f field) slice(from, to int) field {
	f.at, f.text = f.at+from, f.text[from:to]
	return f
}

func (f field) from(i int) field { return f.slice(i, len(f.text)) }

func (c *copier) secret(f field, value string) secrets.Secret {
	return secrets.Secret{Name: f.name, Value: value, Hosts: f.own, Source: c.path}
}

// hide writes a stand-in over a field that spells value.
func (c *copier) hide(f field, value string) {
	copy(c.out[f.at:], c.vault.StandInSized(c.secret(f, value), len(f.text)))
}

// disguise is hide for what need not be a secret, and so is not looked for.
func (c *copier) disguise(f field) {
	copy(c.out[f.at:], c.vault.Decoy(c.secret(f, f.text), len(f.text)))
}

// owners are the hosts that a file names for a secret, and those bound to it.
func (c *copier) owners(name string, named hosts) secrets.Hosts {
	return append(named[:len(named):len(named)], c.keys[fold(name)]...).orIssuer()
}

// userinfo hides the credentials of a URL, and returns what follows them. A
// user with no password is a token, except for ssh and the like.
func (c *copier) userinfo(f field) (rest field) {
	scheme, after, _ := strings.Cut(f.text, "://")
	rest = f.from(len(scheme) + 3)
	// A password may hold characters that should have been escaped.
	end := strings.IndexAny(after+"/", "/?#")
	if colon := strings.IndexByte(after[:end], ':'); colon >= 0 && !strings.Contains(after[:end], "@") &&
		(strings.Trim(after[colon+1:end], "0123456789") != "" || colon+1 == end) && after[0] != '[' && !strings.Contains(after[colon:end], "$") {
		end = len(after)
	}
	at := strings.LastIndexByte(after[:end], '@')
	if at < 0 {
		return rest
	}
	info := rest.slice(0, at)
	rest = rest.from(at + 1)
	host := rest.text[:strings.IndexAny(rest.text+"/", "/?#")]
	info.own = c.owners(f.name, urlHosts(scheme+"://"+host))
	user, password, _ := strings.Cut(info.text, ":")
	hide := func(part field) {
		value, err := url.PathUnescape(part.text)
		if err != nil {
			value = part.text
		}
		if _, refers := reference(value); !refers {
			c.hide(part, value)
		}
	}
	if password != "" {
		hide(info.from(len(user) + 1))
	}
	if (password == "" || among(password, "x-oauth-basic x")) && strings.Contains(scheme, "http") && secrets.Strong(user) {
		if len(user) >= 20 {
			hide(info.slice(0, len(user)))
		} else if user[1:] != strings.ToLower(user[1:]) { // unlike a person's name
			c.disguise(info.slice(0, len(user)))
		}
	}
	return rest
}

// detected hides whatever the detectors find in a field and is still there.
func (c *copier) detected(f field) {
	for _, h := range secrets.Detect([]byte(f.text)) {
		if part := f.slice(h.Start, h.End); string(c.out[part.at:][:len(part.text)]) == part.text && !c.keep(f.name, part.text) {
			c.hide(part, part.text)
		}
	}
}
