package hook

import (
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxScript bounds the parser's recursion. Past it, the kernel alone answers.
const maxScript = 256 << 10

// shell finds the writes that a script spells out: redirections, and a few
// commands with literal arguments. When in doubt it finds nothing, since a
// wrong refusal stops honest work and a missed one loses only the explanation.
func (w *writes) shell(script string) {
	if len(script) > maxScript {
		return
	}
	if file, err := syntax.NewParser().Parse(strings.NewReader(script), ""); err == nil {
		syntax.Walk(file, w.visit)
	}
}

func (w *writes) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Subshell:
		w.subshell(node.Stmts)
		return false
	case *syntax.CmdSubst:
		w.subshell(node.Stmts)
		return false
	case *syntax.Stmt:
		call, _ := node.Cmd.(*syntax.CallExpr)
		var words []string
		if call != nil {
			for _, word := range call.Args {
				words = append(words, literal(word))
			}
		}
		for _, r := range node.Redirs {
			switch {
			case slices.Contains([]string{">", ">>", ">|", "&>", "&>>", "<>"}, r.Op.String()):
				w.add(literal(r.Word))
			case r.Hdoc != nil && slices.Contains(words, "apply_patch"):
				w.patch(r.Hdoc.Lit())
			}
		}
		if len(words) > 0 {
			w.command(filepath.Base(words[0]), words[1:])
		}
	}
	return true
}

func (w *writes) subshell(stmts []*syntax.Stmt) {
	dir := w.dir
	for _, stmt := range stmts {
		syntax.Walk(stmt, w.visit)
	}
	w.dir = dir
}

func (w *writes) command(name string, args []string) {
	isFlag := func(arg string) bool { return strings.HasPrefix(arg, "-") }
	operands := slices.DeleteFunc(slices.Clone(args), isFlag)
	switch last := len(operands) - 1; name {
	case "cd", "pushd", "popd":
		if last == 0 {
			w.dir = w.resolve(operands[0])
		} else {
			w.dir = ""
		}
	case "tee", "rm", "rmdir", "unlink", "mv":
		for _, path := range operands {
			w.add(path)
		}
	case "cp":
		// With -t, the last operand is only read.
		if last > 0 && !slices.ContainsFunc(args, func(arg string) bool { return isFlag(arg) && strings.Contains(arg, "t") }) {
			w.add(operands[last])
		}
	case "sed":
		if last > 0 && !slices.Contains(args, "-f") && slices.ContainsFunc(args, func(arg string) bool {
			return strings.HasPrefix(arg, "-i") || strings.HasPrefix(arg, "--in-place")
		}) {
			w.add(operands[last])
		}
	case "apply_patch":
		w.patch(strings.Join(args, "\n"))
	}
}

// literal gives a word's value, or "" if that depends on an expansion.
func literal(word *syntax.Word) string {
	var b strings.Builder
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if strings.ContainsAny(part.Value, "*?[{") {
				return ""
			}
			b.WriteString(strings.ReplaceAll(part.Value, `\`, ""))
		case *syntax.SglQuoted:
			b.WriteString(part.Value)
		case *syntax.DblQuoted:
			text := (&syntax.Word{Parts: part.Parts}).Lit()
			if text == "" && len(part.Parts) > 0 {
				return ""
			}
			b.WriteString(text)
		default:
			return ""
		}
	}
	return b.String()
}
