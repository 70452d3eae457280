package said

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// literal is a JavaScript string and the code since the string before it.
type literal struct {
	before, value string
}

// javascript reads a program that calls an agent's tools, such as
// tools.exec_command({cmd: "ls"}). Only its strings are read; the code around
// them says whose argument each is.
func (r *reader) javascript(src string) {
	literals, tail := scanLiterals(src)
	runs := strings.Contains(src, "exec_command") || strings.Contains(src, "write_stdin")
	// A URL in a variable declares what the commands that it is put into do,
	// where those can be seen.
	loose := Send
	if strings.Contains(src, "tools.web__") || runs && !slices.ContainsFunc(literals, func(l literal) bool {
		return strings.Contains(l.value, unknown) || strings.Contains(l.before, "+")
	}) && !strings.Contains(tail, "+") {
		loose = Read
	}
	tool, commands := "", 0
	for i, lit := range literals {
		after := tail
		if i+1 < len(literals) {
			after = literals[i+1].before
		}
		if _, name, ok := cutLast(lit.before, "tools."); ok {
			tool, _, _ = strings.Cut(name, "(")
		}
		key, isProperty := strings.CutSuffix(strings.TrimSpace(lit.before), ":")
		if key == "" && i > 0 {
			key = literals[i-1].value
		}
		key = key[strings.LastIndexAny(key, "{, \t\n")+1:]
		after = strings.TrimSpace(after)
		value := lit.value
		if strings.HasPrefix(after, "+") {
			value += unknown
		}
		switch {
		case strings.HasPrefix(after, ":") && !strings.ContainsAny(value, " ."): // a quoted key
		case strings.Contains(value, "*** Begin Patch"):
			r.patch(value)
		case isProperty:
			if (key == "cmd" || key == "chars") && !strings.Contains(value, unknown) {
				commands++
			}
			r.str(argument{tool: tool, key: strings.ToLower(strings.ReplaceAll(key, "_", "")), use: toolUse(tool)}, value)
		case runs && (strings.Contains(value, " ") || !strings.Contains(value, "://")):
			r.script(value) // kept in a variable or a list, it may well be a command
		default:
			r.text(value, loose)
		}
	}
	r.Computed = r.Computed || commands < strings.Count(src, "exec_command")+strings.Count(src, "write_stdin")
}

func cutLast(s, sep string) (before, after string, found bool) {
	i := strings.LastIndex(s, sep)
	if i < 0 {
		return s, "", false
	}
	return s[:i], s[i+len(sep):], true
}

// scanLiterals returns a program's strings and the code after the last one. A
// template's ${name} is filled in where name was assigned a string.
func scanLiterals(src string) (literals []literal, tail string) {
	vars := map[string]string{}
	room := len(src) + maxShell // for what templates add
	start := 0
	for i := 0; i < len(src); {
		switch rest := src[i:]; {
		case strings.HasPrefix(rest, "//"):
			i += skipPast(rest, "\n")
		case strings.HasPrefix(rest, "/*"):
			i += skipPast(rest, "*/")
		case rest[0] == '"' || rest[0] == '\'' || rest[0] == '`':
			before := src[start:i]
			value, n := scanString(rest, strings.HasSuffix(before, "String.raw"), func(expr string) string {
				if v, ok := vars[expr]; ok && len(v) <= room {
					room -= len(v)
					return v
				}
				return unknown
			})
			i += n
			start = i
			before = strings.TrimSuffix(before, "String.raw")
			if strings.TrimSpace(before) == "+" && len(literals) > 0 && len(literals[len(literals)-1].value) <= room {
				last := &literals[len(literals)-1]
				room -= len(last.value)
				last.value += value
				continue
			}
			if name, ok := strings.CutSuffix(strings.TrimSpace(before), "="); ok {
				name = strings.TrimSpace(name)
				vars[name[strings.LastIndexAny(name, " \t\n,;")+1:]] = value
			}
			literals = append(literals, literal{before, value})
		default:
			i++
		}
	}
	return literals, src[start:]
}

func skipPast(s, end string) int {
	if i := strings.Index(s, end); i >= 0 {
		return i + len(end)
	}
	return len(s)
}

// scanString decodes the string at the start of s and returns its length.
func scanString(s string, raw bool, fill func(expr string) string) (string, int) {
	var b strings.Builder
	quote := s[0]
	for i := 1; i < len(s); {
		switch c := s[i]; {
		case c == quote || c == '\n' && quote != '`':
			return b.String(), i + 1
		case c == '$' && quote == '`' && strings.HasPrefix(s[i:], "${"):
			n := skipPast(s[i:], "}")
			b.WriteString(fill(strings.TrimSpace(strings.TrimSuffix(s[i+2:i+n], "}"))))
			i += n
		case c != '\\' || i+1 == len(s):
			b.WriteByte(c)
			i++
		case raw:
			b.WriteString(s[i : i+2])
			i += 2
		default:
			if r, _, rest, err := strconv.UnquoteChar(s[i:], quote); err == nil && s[i+1] != 'a' {
				b.WriteRune(r)
				i = len(s) - len(rest)
				break
			}
			r, n := utf8.DecodeRuneInString(s[i+1:])
			if r != '\n' {
				b.WriteRune(r)
			}
			i += 1 + n
		}
	}
	return b.String(), len(s)
}
