package said

import (
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
)

// operands says which of a client's operands are hosts.
type operands uint8

const (
	noOperand   operands = iota
	allOperands          // curl a b
	firstOnly            // nc host port
	login                // ssh host command…
	remotePaths          // scp file host:path
	queries              // dig @server name TYPE
	httpie               // http POST host field=value
	addresses            // socat - TCP:host:port
)

// client is a program whose arguments are known to hold hosts. A list of flags
// has the short ones run together, then the long ones.
type client struct {
	use      Use
	operands operands
	valued   string // flags that take a value that is no host
	hosts    string // flags whose value is a host
	sending  string // flags whose value is sent
	method   string // flags whose value is an HTTP method
}

func clientNamed(name string) (client, bool) {
	switch name {
	case "curl":
		return client{
			Read, allOperands,
			"AbcCDeEHmoPQrtuUwyYz --output --output-dir --header --user --user-agent --referer --cookie --cookie-jar --max-time " +
				"--connect-timeout --retry --retry-delay --retry-max-time --write-out --cacert --capath --cert --key --range --dump-header " +
				"--limit-rate --max-redirs --max-filesize --proto --proto-redir --noproxy --resolve --connect-to --unix-socket --interface " +
				"--oauth2-bearer --stderr --trace --trace-ascii --continue-at --netrc-file --url-query --etag-save --etag-compare --proxy-user",
			"x --url --proxy --socks5 --socks5-hostname --doh-url",
			"dFTK --data --data-raw --data-binary --data-ascii --data-urlencode --json --form --form-string --upload-file --config",
			"X --request",
		}, true
	case "wget":
		return client{
			Read, allOperands,
			"OoaPtTwUeiBlARDIXQ --output-document --output-file --directory-prefix --tries --timeout --header --user-agent --user " +
				"--password --ca-certificate --input-file --referer --load-cookies --save-cookies",
			"", " --post-data --post-file --body-data --body-file", " --method",
		}, true
	case "aria2c", "lynx", "w3m", "links":
		return client{use: Read, operands: allOperands, valued: "odxsji"}, true
	case "http", "https", "xh", "xhs":
		return client{use: Read, operands: httpie, valued: "aoAp --auth --output --session --verify --timeout", sending: " --raw"}, true
	case "ssh", "mosh", "autossh", "ssh-copy-id":
		return client{use: Send, operands: login, valued: "BbcDEeFIiLlMmOopQRSWw", hosts: "J"}, true
	case "sftp":
		return client{use: Send, operands: firstOnly, valued: "BbcDFiloPRSs", hosts: "J"}, true
	case "scp":
		return client{use: Send, operands: remotePaths, valued: "cFiloPS", hosts: "J"}, true
	case "rsync":
		return client{use: Send, operands: remotePaths, valued: "ef --rsh --exclude --include --filter --chown"}, true
	case "ssh-keyscan":
		return client{use: Send, operands: allOperands, valued: "fpTt"}, true
	case "nc", "ncat", "netcat":
		return client{use: Send, operands: firstOnly, valued: "ceIiMmOPpqsTVWwX", hosts: "x --proxy"}, true
	case "telnet", "ftp", "lftp", "tftp", "whois", "websocat", "wscat":
		return client{use: Send, operands: firstOnly, valued: "beulp", hosts: "h --connect"}, true
	case "socat":
		return client{use: Send, operands: addresses}, true
	case "psql", "pg_dump", "pg_restore", "pg_isready", "createdb", "dropdb", "mysql", "mariadb", "mysqldump", "mysqladmin",
		"redis-cli", "valkey-cli", "mongosh", "mongo":
		return client{use: Send, hosts: "h --host"}, true
	case "openssl":
		return client{use: Send, hosts: " -connect -host -servername -proxy"}, true
	case "dig", "nslookup", "host", "drill", "delv", "getent":
		return client{use: Read, operands: queries, valued: "bcfkptyW", hosts: "qx"}, true
	case "ping", "ping6":
		return client{use: Read, operands: allOperands, valued: "cFiIlmMpQsStTwW"}, true
	case "traceroute", "tracepath", "mtr", "nmap":
		return client{use: Send, operands: firstOnly, valued: "cfimpqswz"}, true
	}
	return client{}, false
}

// hasFlag reports whether a list holds a flag, given with its dashes.
func hasFlag(list, flag string) bool {
	short, long, _ := strings.Cut(list, " ")
	if len(flag) == 2 {
		return strings.IndexByte(short, flag[1]) >= 0
	}
	return strings.Contains(" "+long+" ", " "+flag+" ")
}

func (c client) takesValue(flag string) bool {
	return hasFlag(c.valued, flag) || hasFlag(c.hosts, flag) || hasFlag(c.sending, flag) || hasFlag(c.method, flag)
}

// arguments are a client's, sorted by what they are.
type arguments struct {
	use                     Use
	operands, hosts, others []string
}

func (c client) parse(args []string) arguments {
	a := arguments{use: c.use}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if len(arg) < 2 || arg[0] != '-' {
			if c.operands == login {
				a.operands = args[i:]
				break
			}
			a.operands = append(a.operands, arg)
			continue
		}
		flag, value, joined := strings.Cut(arg, "=")
		if arg[1] != '-' && !c.takesValue(flag) {
			// In a run of short flags, the first that takes a value takes the rest.
			for j := 1; j < len(arg); j++ {
				if flag = "-" + arg[j:j+1]; c.takesValue(flag) {
					value, joined = arg[j+1:], j+1 < len(arg)
					break
				}
			}
		}
		if !joined && c.takesValue(flag) && i+1 < len(args) {
			i++
			value = args[i]
		}
		if hasFlag(c.sending, flag) || hasFlag(c.method, flag) && !readMethod(value) {
			a.use = Send
		}
		if hasFlag(c.hosts, flag) {
			a.hosts = append(a.hosts, value)
		} else {
			a.others = append(a.others, value)
		}
	}
	return a
}

func (r *reader) client(c client, args []string) {
	a := c.parse(args)
	ops := a.operands
	switch {
	case len(ops) == 0:
	case c.operands == noOperand:
		for _, op := range ops {
			r.arguments(strings.Fields(op), false) // a URL, or host=… in a connection string
		}
	case c.operands == allOperands:
		for _, op := range braces(ops) {
			// The value of a flag that the table lacks must not pass for a host.
			if strings.Contains(op, "://") || !isPort(op) && (len(ops) == 1 || looksRemote(op)) {
				r.target(op, a.use)
			}
		}
	case c.operands == firstOnly:
		if !isPort(ops[0]) {
			r.target(ops[0], a.use)
		}
	case c.operands == login:
		r.target(ops[0], a.use)
		r.inertScript(strings.Join(ops[1:], " "))
	case c.operands == remotePaths:
		for _, op := range ops {
			if before, _, ok := strings.Cut(op, ":"); ok && !strings.Contains(before, "/") {
				r.target(op, a.use)
			}
		}
	case c.operands == queries:
		for _, op := range ops {
			if strings.ContainsAny(op, ".:") {
				r.name(hostname.Canonical(strings.TrimPrefix(op, "@")), a.use)
			}
		}
	case c.operands == httpie:
		r.httpie(a)
	case c.operands == addresses:
		for _, op := range ops {
			kind, rest, _ := strings.Cut(strings.ToUpper(op), ":")
			if !strings.Contains(kind, "LISTEN") && slices.ContainsFunc([]string{"TCP", "UDP", "OPENSSL", "SSL", "SCTP"},
				func(p string) bool { return strings.HasPrefix(kind, p) }) {
				r.target(rest, a.use)
			}
		}
	}
	for _, list := range a.hosts {
		for host := range strings.SplitSeq(list, ",") {
			r.target(host, a.use)
		}
	}
	for _, other := range a.others {
		r.text(other, Read)
		if key, value, ok := strings.Cut(other, "="); ok && (strings.EqualFold(key, "HostName") || strings.EqualFold(key, "ProxyJump")) {
			r.target(value, a.use)
		}
	}
}

// braces expands {a,b} in words, as both the shell and curl do.
func braces(words []string) (all []string) {
	queue := slices.Clone(words)
	for budget := maxLoopRuns; len(queue) > 0; queue = queue[1:] {
		before, rest, _ := strings.Cut(queue[0], "{")
		list, after, closed := strings.Cut(rest, "}")
		if count := strings.Count(list, ",") + 1; closed && count > 1 && count <= budget && len(queue[0]) <= 1024 {
			budget -= count
			for item := range strings.SplitSeq(list, ",") {
				queue = append(queue, before+item+after)
			}
		} else {
			all = append(all, queue[0])
		}
	}
	return all
}

func looksRemote(word string) bool {
	host := hostname.Of(word)
	return hostname.Plausible(host) || hostname.IsAddress(host) && strings.HasPrefix(word, host) ||
		strings.Contains(host, ".") && strings.ContainsAny(word, ":/")
}

func (r *reader) httpie(a arguments) {
	ops := a.operands
	if len(ops) > 1 && strings.Trim(ops[0], "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "" {
		if !readMethod(ops[0]) {
			a.use = Send
		}
		ops = ops[1:]
	}
	for _, item := range ops[1:] {
		if strings.ContainsAny(item, "=@") && !strings.Contains(item, "==") {
			a.use = Send
		}
	}
	r.target(ops[0], a.use)
}
