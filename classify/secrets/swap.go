package secrets

import (
	"encoding/base64"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/flow"
)

type standIn struct {
	text, name, value string
	hosts             map[string]Hosts // by source, so that a file's new content replaces its old
}

func (in *standIn) from(source string) bool {
	_, ok := in.hosts[source]
	return ok
}

func unpadded(s string) string { return strings.TrimRight(s, "=") }

// StandIn adds a secret and returns what the run holds in its place: text of
// the same length and with the issuer's prefix, which [Vault.Swap] turns back.
// It is the same for the same name and value, and is never masked or blocked.
func (v *Vault) StandIn(s Secret) string { return v.StandInSized(s, len(s.Value)) }

// StandInSized is StandIn for a value that its file spells in size bytes.
func (v *Vault) StandInSized(s Secret, size int) string {
	v.mu.Lock()
	if !v.full(s) {
		v.add(s, false)
	}
	v.mu.Unlock()
	return v.Decoy(s, size)
}

func (v *Vault) full(s Secret) bool { return s.Source != "" && v.imitated >= MaxFiled }

// Decoy is StandInSized for a value that may be no secret at all, such as the
// name of a bucket. The value is not added.
func (v *Vault) Decoy(s Secret, size int) string {
	if size == 0 || s.Value == "" {
		return strings.Repeat("x", size)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if in := v.standIns[unpadded(s.Value)]; in != nil && len(in.text) == size && size >= minLength {
		return in.text // the run has copied it to another file
	}
	is := issuerOf(s.Value)
	// Clients tell kinds of key by a short prefix, as droid does by "fk-".
	if n := span([]byte(s.Value), 0, isLower); is.prefix == "" && s.Source == "" && n >= 2 && n <= 4 && strings.IndexAny(s.Value, "-_") == n {
		is.prefix = s.Value[:n+1]
	}
	// Short stand-ins can collide, and the shortest can all be taken.
	for try := 0; ; try++ {
		text := imitate(s.Value, is.prefix, size, v.derive("stand-in "+strconv.Itoa(try), s.Name+"\x00"+s.Value))
		in := v.standIns[unpadded(text)]
		if text == s.Value || in != nil && (in.value != s.Value || in.name != s.Name) {
			if try < 16 {
				continue
			}
			return text
		}
		if in == nil || !in.from(s.Source) {
			if v.full(s) {
				return text
			}
			v.imitated++
		}
		if in == nil {
			in = &standIn{text, s.Name, s.Value, map[string]Hosts{}}
			v.standIns[unpadded(text)] = in
			v.index.Store(nil)
		}
		in.hosts[s.Source] = either(s.Hosts, is.hosts)
		return text
	}
}

// imitate makes text that a program will parse as it would the value: digits,
// hex, a UUID or padded base64 stay what they are.
func imitate(value, prefix string, size int, seed []byte) string {
	const mark, minRandom = "rontye", 12
	alphabet, kept := "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", "."
	if size < len(prefix)+4 {
		prefix = ""
	}
	switch body := value[len(prefix):]; {
	case strings.Trim(body, "0123456789") == "":
		alphabet = "123456789"
	case len(body) >= 16 && strings.Trim(body, "0123456789abcdefABCDEF-") == "":
		alphabet, kept = "0123456789abcdef", "-"
	case size >= len(prefix)+len(mark)+minRandom:
		prefix += mark
	}
	random := rand.New(rand.NewChaCha8([32]byte(seed)))
	text := []byte(prefix)
	for i := len(text); i < size; i++ {
		c := alphabet[random.IntN(len(alphabet))]
		if i > 0 && i < size-1 && size == len(value) && value[i] == kept[0] {
			c = kept[0]
		}
		text = append(text, c)
	}
	if padding := len(value) - len(unpadded(value)); size == len(value) && size >= 16 && size%4 == 0 && padding > 0 && padding <= 2 {
		copy(text[size-padding-1:], "A==") // the bits before padding must be zero
	}
	return string(text)
}

// Swapped is what Swap did to one request.
type Swapped struct {
	// Stray names the secrets whose stand-ins the request carries to a host
	// that is not theirs. They stay stand-ins.
	Stray []string
	// Queried names those that it carries to their own host, but in its query.
	Queried []string
	back    map[string]string // what was put in, to what it replaced
}

// Swap puts real values in place of stand-ins, in the authentication headers
// of a request to the secret's own hosts.
func (v *Vault) Swap(t flow.Target, h http.Header) Swapped {
	v.load()
	v.mu.RLock()
	defer v.mu.RUnlock()
	var s Swapped
	if len(v.standIns) == 0 {
		return s
	}
	for name, values := range h {
		if !authenticates(name) {
			continue
		}
		for i, value := range values {
			values[i] = s.words(v, t, value)
			if scheme, blob, plain := basic(value); plain != "" && values[i] == value {
				if swapped := s.words(v, t, plain); swapped != plain {
					swapped = base64.StdEncoding.EncodeToString([]byte(swapped))
					values[i], s.back[swapped] = scheme+" "+swapped, blob
				}
			}
		}
	}
	return s
}

// SwapRequest is Swap, and notes the stand-ins in the query too. Servers log
// queries, so none is swapped there. If google is set, one in the parameter
// "key" moves to the header that Google's APIs take in its place.
func (v *Vault) SwapRequest(t flow.Target, r *http.Request, google bool) Swapped {
	path, query, _ := strings.Cut(r.RequestURI, "?")
	if query == "" {
		return v.Swap(t, r.Header)
	}
	v.load()
	var stray, queried []string
	v.mu.RLock()
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		value, _ = url.QueryUnescape(value)
		switch in := v.standIns[unpadded(value)]; {
		case in == nil || len(in.text) < minLength:
		case !in.ownedBy(t):
			stray = append(stray, in.name)
		case google && name == "key":
			r.Header.Set("X-Goog-Api-Key", in.text)
			return true
		default:
			queried = append(queried, in.name)
		}
		return false
	})
	v.mu.RUnlock()
	if rest := strings.Join(pairs, "&"); rest != query {
		r.RequestURI = strings.TrimSuffix(path+"?"+rest, "?")
	}
	s := v.Swap(t, r.Header)
	s.Stray, s.Queried = append(s.Stray, stray...), queried
	return s
}

// Hint says what to do about a stand-in that stayed one, if any did.
func (s Swapped) Hint(host string) string {
	switch {
	case len(s.Stray) > 0:
		return BindHint(s.Stray[0], host)
	case len(s.Queried) > 0:
		return "send " + s.Queried[0] + " in an authentication header, not in the query"
	}
	return ""
}

// basic reads the credentials of the Basic scheme; plain is empty for others.
func basic(value string) (scheme, blob, plain string) {
	scheme, blob, _ = strings.Cut(value, " ")
	if strings.EqualFold(scheme, "Basic") {
		if decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(blob)); err == nil {
			plain = string(decoded)
		}
	}
	return scheme, blob, plain
}

// authenticates leaves out headers that a server stores or shows to others,
// such as Idempotency-Key and an object's metadata.
func authenticates(header string) bool {
	ends := func(suffix string) bool {
		return len(header) >= len(suffix) && strings.EqualFold(header[len(header)-len(suffix):], suffix)
	}
	return slices.ContainsFunc([]string{
		"authorization", "api-key", "apikey", "api_key", "-token", "-auth", "auth-key", "access-key",
		"subscription-key", "application-key", "-secret", "secret-key",
	}, ends) && !strings.Contains(strings.ToLower(header), "-meta-")
}

// words swaps each word of a header's value that is a stand-in.
func (s *Swapped) words(v *Vault, t flow.Target, value string) string {
	for i := 0; i < len(value); i++ {
		start := i
		for i < len(value) && isDotted(value[i]) {
			i++
		}
		in := v.standIns[value[start:i]]
		if in == nil || !strings.HasPrefix(value[start:], in.text) {
			continue
		}
		if !in.ownedBy(t) {
			if len(in.text) >= gram && !slices.Contains(s.Stray, in.name) { // a shorter one is chance
				s.Stray = append(s.Stray, in.name)
			}
			continue
		}
		// As a client would, drop the line break that a pasted key ends in.
		secret := strings.TrimSpace(in.value)
		if strings.ContainsAny(secret, "\r\n\x00") {
			continue
		}
		if s.back == nil {
			s.back = map[string]string{}
		}
		s.back[secret] = in.text
		value, i = value[:start]+secret+value[start+len(in.text):], start+len(secret)
	}
	return value
}

func (in *standIn) ownedBy(t flow.Target) bool {
	for _, h := range in.hosts {
		if h != nil && h.Contains(t.Host, t.Port) {
			return true
		}
	}
	return false
}
