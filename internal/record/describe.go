package record

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rontye/rontye/flow"
)

// Escape makes text safe for a terminal: control, bidi and other invisible
// characters, and bytes that are not UTF-8, are shown as Go escapes.
func Escape(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, n := utf8.DecodeRuneInString(s)
		if r != utf8.RuneError && unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:n]), `"`))
		}
		s = s[n:]
	}
	return b.String()
}

// Describe gives an event's label and its sentence, escaped.
func Describe(e flow.Event) (label, sentence string) {
	label, sentence = describe(e)
	return label, Escape(sentence)
}

const deniedLabel = "DENIED"

func describe(e flow.Event) (label, sentence string) {
	switch e := e.(type) {
	case flow.Start:
		return "start", describeStart(e)
	case flow.Lookup:
		if !e.Allowed {
			return deniedLabel, "lookup of " + e.Host + because(e.Rule, e.Hint) + by(e.Who)
		}
		return "dns", e.Host + ", no connection" + by(e.Who)
	case flow.Connect:
		s := hostPort(e.Host, e.Port) + " " + string(e.Proto)
		if !e.Allowed {
			return deniedLabel, s + because(e.Rule, e.Hint) + by(e.Who)
		}
		return "connect", s + when(e.Uninspected, ", uninspected") + when(e.Error != "", ", failed: "+e.Error) + by(e.Who)
	case flow.Request:
		s := e.Method + " " + webHost(e.Host, e.Port) + e.Path
		if e.Rule != "" {
			return deniedLabel, s + because(e.Rule, e.Hint) + by(e.Who)
		}
		s += fmt.Sprintf(" %d, %s up, %s down", e.Status, Size(e.BytesUp), Size(e.BytesDown)) + when(e.Error != "", ", failed: "+e.Error)
		return "request", s + when(e.StandIn, ", with a stand-in for its key") + because("", e.Hint) + by(e.Who)
	case flow.Model:
		s := fmt.Sprintf("%s -> %s %s (%s)", cmp.Or(e.Agent, e.Exe, "unknown"), e.Host, cmp.Or(e.Model, "unnamed model"), e.Protocol)
		return "model", s + when(e.TokensIn+e.TokensOut > 0, fmt.Sprintf(", %d tokens in, %d out", e.TokensIn, e.TokensOut)) +
			when(len(e.Chain) > 1, by(e.Who))
	case flow.ToolCall:
		s := e.Name + when(len(e.Hosts) > 0, "  names "+strings.Join(e.Hosts, ", "))
		if e.Blocked {
			return deniedLabel, "tool " + s + because(e.Rule, "")
		}
		return "tool", s
	case flow.Finding:
		return "FINDING", describeFinding(e) + when(e.Blocked, ", blocked") + by(e.Who)
	case flow.Unverified:
		return "UNVERIFIED", e.Host + ": " + e.Why + by(e.Who)
	case flow.Denied:
		label = deniedLabel
		if e.StandIn {
			label = "stand-in"
		}
		return label, string(e.Op) + " " + e.Path + because(e.Rule, e.Hint) + by(e.Who)
	case flow.Listen:
		port := strconv.Itoa(int(e.Port))
		if e.Published != 0 {
			return "listen", "port " + port + ", on the host at localhost:" + strconv.Itoa(int(e.Published)) + by(e.Who)
		}
		return "listen", "port " + port + ", inside the run only; show it with --publish " + port + by(e.Who)
	case flow.Verdict:
		return "verdict", e.Decision + when(len(e.Categories) > 0, " ("+strings.Join(e.Categories, ", ")+")") + when(e.Why != "", ": "+e.Why)
	case Ask:
		return "ASKING", e.sentence()
	case Answer:
		return "answer", e.sentence()
	case flow.Exit:
		return "exit", strconv.Itoa(e.Code)
	}
	return e.Type(), ""
}

func describeStart(e flow.Start) string {
	return e.Command + when(e.On != "", " on "+e.On) + ", " + when(!e.Seal.Held, "NOT ") + "sealed (" + e.Seal.Rung + when(e.Seal.Why != "", ": "+e.Seal.Why) + ")" +
		when(len(e.Seal.Lacks) > 0, ", lacks "+strings.Join(e.Seal.Lacks, ", ")) + ", " + e.Mode +
		when(e.EnforceSaid, ", enforce-said") + when(e.Judge != "" && e.Judge != "off", ", judge "+e.Judge) + ", run " + e.Run + when(e.Note != "", "; "+e.Note) +
		when(e.Unrecorded != "", "; not recorded: "+e.Unrecorded)
}

func describeFinding(f flow.Finding) string {
	title, why := string(f.Kind), ""
	switch f.Kind {
	case flow.Undeclared:
		title, why = "undeclared destination", "no tool call named it"
	case flow.Upload:
		title, why = "upload to", "it was named only for reading"
	case flow.ModelHost:
		title, why = "model call to", "nothing vouches for this host or key"
	case flow.DNS:
		title, why = "data in lookups under", "no tool call named it"
	case flow.Fronting:
		title, why = "fronting through", "SNI, Host and address disagree"
	case flow.Secret:
		title, why = "secret sent to", "the secret is not this host's"
	case flow.ProtectedPath:
		title, why = "change to protected path", "it runs code later"
	}
	return title + " " + f.Host + f.Path + ": " +
		when(f.Requests > 0, strings.TrimSpace(fmt.Sprintf("%s x%d", f.Method, f.Requests))+", ") +
		when(f.BytesUp > 0 || f.Method != "", Size(f.BytesUp)+" up, ") + cmp.Or(f.Why, why)
}

func because(rule, hint string) string {
	if strings.HasPrefix(hint, "--") {
		hint = "allow with " + hint
	}
	return when(rule != "", " ("+rule+")") + when(hint != "", "; "+hint)
}

// by names the process, from its outermost agent down.
func by(w flow.Who) string {
	chain := strings.Join(w.Chain, " > ")
	if chain == "" {
		chain = cmp.Or(w.Agent, w.Exe) + when(w.Agent != "" && w.Exe != "" && w.Agent != w.Exe, " > "+w.Exe)
	}
	if at := cmp.Or(w.Source, w.User); at != "" {
		chain = at + when(chain != "", ": ") + chain
	}
	return when(chain != "", "  ["+chain+when(w.Subagent != "", ", subagent "+w.Subagent)+"]")
}

func when(ok bool, s string) string {
	if ok {
		return s
	}
	return ""
}

func hostPort(host string, port uint16) string {
	if port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func webHost(host string, port uint16) string {
	if port == 80 || port == 443 {
		return host
	}
	return hostPort(host, port)
}

// Size spells a number of bytes.
func Size(n int64) string {
	if n < 1<<10 {
		return strconv.FormatInt(n, 10) + "B"
	}
	v, unit := float64(n)/(1<<10), 0
	for ; v >= 1<<10; v /= 1 << 10 {
		unit++
	}
	return fmt.Sprintf("%.1f%ciB", v, "KMGTPE"[unit])
}

// Count spells a number of things.
func Count(n int, noun string) string {
	return strconv.Itoa(n) + " " + noun + when(n != 1, "s")
}
