package said

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	maxParens   = 256 // open at once; the parser recurses on each
	maxLoopRuns = 256
)

// shell walks a script in order, keeping its literal variables.
type shell struct {
	*reader
	vars  map[string]string
	funcs map[string]*syntax.Stmt
	// piped is the literal text that the command before wrote to the pipe.
	piped string
}

// script reads text that the agent hands to a shell.
func (r *reader) script(text string) {
	if len(r.Scripts) < maxCommands && len(text) <= maxShell && strings.TrimSpace(text) != "" {
		r.Scripts = append(r.Scripts, text)
	}
	r.shell(text, nil)
}

func (r *reader) inertScript(text string) {
	was := r.inert
	r.inert = true
	r.shell(text, nil)
	r.inert = was
}

func (r *reader) shell(text string, vars map[string]string) {
	r.nest(len(text)+16*len(vars), func() {
		file := parse(text)
		if file == nil {
			r.code(text)
			return
		}
		sh := shell{reader: r, vars: map[string]string{}, funcs: map[string]*syntax.Stmt{}}
		maps.Copy(sh.vars, vars)
		syntax.Walk(file, sh.visit)
	})
}

// parse returns nil for text that is no script, or is past the limits.
func parse(text string) *syntax.File {
	if len(text) > maxShell {
		return nil
	}
	open := 0
	for i := range len(text) {
		switch text[i] {
		case '(', '{':
			if open++; open > maxParens {
				return nil
			}
		case ')', '}':
			open = max(0, open-1)
		}
	}
	// The parser drops NUL bytes, so what is unknown goes in as a variable.
	text = strings.ReplaceAll(text, unknown, "${_}")
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	if err != nil {
		return nil
	}
	return file
}

func (sh *shell) visit(node syntax.Node) bool {
	if sh.work += 8; sh.work > maxWork {
		return false
	}
	switch n := node.(type) {
	case *syntax.Comment:
		sh.work += len(n.Text)
		sh.text(n.Text, Read)
	case *syntax.Stmt:
		sh.statement(n)
	case *syntax.FuncDecl:
		if n.Name != nil {
			sh.funcs[n.Name.Value] = n.Body
		}
	case *syntax.DeclClause:
		for _, a := range n.Args {
			sh.assign(a, sh.vars)
			if a.Name != nil && n.Variant.Value == "export" {
				sh.variable(a.Name.Value, sh.vars[a.Name.Value], Send)
			}
		}
	case *syntax.BinaryCmd:
		if n.Op == syntax.Pipe {
			syntax.Walk(n.X, sh.visit)
			sh.piped = sh.echoed(n.X)
			syntax.Walk(n.Y, sh.visit)
			sh.piped = ""
			return false
		}
	case *syntax.ForClause:
		if loop, ok := n.Loop.(*syntax.WordIter); ok {
			sh.loop(loop, n.Do)
			return false
		}
	}
	return true
}

// loop reads a loop's body once for each of its words.
func (sh *shell) loop(loop *syntax.WordIter, body []*syntax.Stmt) {
	syntax.Walk(loop, sh.visit)
	items, _ := sh.fields(loop.Items)
	if len(items) == 0 {
		items = []string{unknown}
	}
	for i, item := range items {
		sh.text(item, Read)
		if i < maxLoopRuns {
			sh.vars[loop.Name.Value] = item
			sh.body(body)
		}
	}
}

// echoed returns what a statement writes, if it is a plain echo or cat.
func (sh *shell) echoed(stmt *syntax.Stmt) string {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 {
		return ""
	}
	switch call.Args[0].Lit() {
	case "echo", "printf":
		words, _ := sh.fields(call.Args[1:])
		if len(words) > 1 && words[0] == `%s\n` {
			return strings.Join(words[1:], "\n")
		}
		return strings.Join(words, " ")
	case "cat":
		input, _ := sh.redirects(stmt)
		return input
	}
	return ""
}

func (sh *shell) statement(stmt *syntax.Stmt) {
	inv := invocation{vars: sh.vars}
	inv.input, inv.output = sh.redirects(stmt)
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok {
		if loop, ok := stmt.Cmd.(*syntax.WhileClause); !ok || !sh.readLoop(loop, inv.input+sh.piped) {
			sh.text(inv.input, Send) // a list that goes to commands unknown
		}
		return
	}
	if len(call.Args) == 0 {
		for _, a := range call.Assigns {
			sh.assign(a, sh.vars)
		}
		return
	}
	inv.piped, sh.piped = sh.piped, ""
	inv.words, inv.open = sh.fields(call.Args)
	if len(call.Assigns) > 0 {
		inv.env = map[string]string{}
		for _, a := range call.Assigns {
			sh.assign(a, inv.env)
		}
	}
	if len(inv.words) > 0 && sh.funcs[inv.words[0]] != nil {
		sh.function(sh.funcs[inv.words[0]], inv.words[1:])
	}
	sh.command(inv)
}

// function reads a function's body with the arguments of one call.
func (sh *shell) function(body *syntax.Stmt, args []string) {
	sh.nest(16*(len(sh.vars)+len(args)), func() {
		inner := shell{reader: sh.reader, vars: maps.Clone(sh.vars), funcs: sh.funcs}
		inner.vars["@"] = strings.Join(args, " ")
		for i, arg := range args {
			inner.vars[strconv.Itoa(i+1)] = arg
		}
		syntax.Walk(body, inner.visit)
	})
}

// readLoop reads the body of a "while read" once for each line of its input,
// and reports whether the loop is one.
func (sh *shell) readLoop(loop *syntax.WhileClause, input string) bool {
	if len(loop.Cond) == 0 {
		return false
	}
	read, ok := loop.Cond[0].Cmd.(*syntax.CallExpr)
	if !ok || len(read.Args) < 2 || read.Args[0].Lit() != "read" {
		return false
	}
	names, _ := sh.fields(read.Args[1:])
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") })
	sh.piped = ""
	sh.text(input, Read)
	lines := strings.Split(strings.ReplaceAll(input, `\n`, "\n"), "\n")
	for _, line := range lines[:min(len(lines), maxLoopRuns)] {
		values := strings.Fields(line)
		if len(values) < len(names) {
			continue
		}
		for i, name := range names {
			sh.vars[name] = values[i]
		}
		sh.body(loop.Do)
	}
	for _, name := range names {
		delete(sh.vars, name)
	}
	return true
}

func (sh *shell) body(stmts []*syntax.Stmt) {
	for _, stmt := range stmts {
		syntax.Walk(stmt, sh.visit)
	}
}

// redirects returns a statement's here-document and the file that it writes.
func (sh *shell) redirects(stmt *syntax.Stmt) (input, output string) {
	for _, r := range stmt.Redirs {
		switch word := sh.word(r.Word); {
		case r.Hdoc != nil && r.Word.Lit() != "" && !strings.Contains(r.Word.Lit(), `\`):
			input = sh.parts(r.Hdoc.Parts, true)
		case r.Hdoc != nil:
			input = r.Hdoc.Lit()
		case r.Op == syntax.WordHdoc:
			input = word
		case strings.HasPrefix(word, "/dev/tcp/") || strings.HasPrefix(word, "/dev/udp/"):
			sh.target(word[len("/dev/tcp/"):], Send)
		case (r.Op == syntax.RdrOut || r.Op == syntax.AppOut) && !strings.HasPrefix(word, "/dev/"):
			output = word
		}
	}
	return input, output
}

func (sh *shell) assign(a *syntax.Assign, into map[string]string) {
	if a.Name == nil || a.Naked {
		return
	}
	name, value := a.Name.Value, sh.word(a.Value)
	if a.Array != nil {
		var items []string
		for _, e := range a.Array.Elems {
			items = append(items, sh.word(e.Value))
		}
		value = strings.Join(items, " ")
	}
	if a.Append {
		value = sh.lookup(name) + value
	}
	into[name] = value
	sh.SetsPath = sh.SetsPath || name == "PATH"
	sh.text(value, Read)
}

func (sh *shell) lookup(name string) string {
	value, ok := sh.vars[name]
	if sh.work += len(value); !ok || sh.work > maxWork {
		return unknown
	}
	return value
}

// fields expands words into arguments. open reports that the shell may give
// others.
func (sh *shell) fields(words []*syntax.Word) (fields []string, open bool) {
	for _, w := range words {
		value := sh.word(w)
		open = open || !Literal(value)
		if splits(w) {
			fields = append(fields, strings.Fields(value)...)
		} else {
			fields = append(fields, value)
		}
	}
	return fields, open
}

// splits reports whether a word is a variable that can give several fields.
func splits(w *syntax.Word) bool {
	if len(w.Parts) != 1 {
		return false
	}
	switch part := w.Parts[0].(type) {
	case *syntax.ParamExp:
		return true
	case *syntax.DblQuoted:
		if len(part.Parts) == 1 {
			param, ok := part.Parts[0].(*syntax.ParamExp)
			return ok && (param.Index != nil || param.Param != nil && param.Param.Value == "@")
		}
	}
	return false
}

func (sh *shell) word(w *syntax.Word) string {
	if w == nil {
		return ""
	}
	return sh.parts(w.Parts, false)
}

func (sh *shell) parts(parts []syntax.WordPart, quoted bool) string {
	var b strings.Builder
	for _, part := range parts {
		switch p := part.(type) {
		case *syntax.Lit:
			sh.work += len(p.Value)
			unescape(&b, p.Value, quoted)
		case *syntax.SglQuoted:
			value := p.Value
			if p.Dollar {
				value, _, _ = expand.Format(&expand.Config{}, value, nil) // without arguments it cannot fail
			}
			sh.work += len(value)
			b.WriteString(value)
		case *syntax.DblQuoted:
			b.WriteString(sh.parts(p.Parts, true))
		case *syntax.ParamExp:
			b.WriteString(sh.param(p))
		default:
			b.WriteString(unknown)
		}
	}
	return b.String()
}

func (sh *shell) param(p *syntax.ParamExp) string {
	if p.Param == nil || p.Excl || p.Length || p.Slice != nil || p.Repl != nil {
		return unknown
	}
	value := sh.lookup(p.Param.Value)
	if p.Exp == nil {
		return value
	}
	switch p.Exp.Op {
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
		if value == unknown || value == "" {
			return sh.word(p.Exp.Word)
		}
		return value
	case syntax.RemSmallSuffix, syntax.RemLargeSuffix, syntax.RemSmallPrefix, syntax.RemLargePrefix:
		if p.Exp.Word != nil && p.Exp.Word.Lit() != "" && p.Index == nil && len(value) <= 1024 && len(p.Exp.Word.Lit()) <= 64 && !strings.Contains(value, unknown) {
			sh.work += 4096 // a pattern is compiled
			cfg := &expand.Config{Env: expand.ListEnviron(p.Param.Value + "=" + value)}
			if rest, err := expand.Literal(cfg, &syntax.Word{Parts: []syntax.WordPart{p}}); err == nil {
				return rest
			}
		}
	}
	return unknown
}

// unescape writes s without the backslashes that the shell removes.
func unescape(b *strings.Builder, s string, quoted bool) {
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) && (!quoted || strings.IndexByte("$`\"\\", s[i+1]) >= 0) {
			i++
		}
		b.WriteByte(s[i])
	}
}
