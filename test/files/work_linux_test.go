package files

import (
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

const dotenv = "PORT=3000\nAPI_KEY=" + secret + "\n"

func noFindings(t *testing.T, n *testnet.Net) {
	t.Helper()
	if found := n.Record().Findings(); len(found) > 0 {
		t.Errorf("findings: %+v", found)
	}
}

func TestGitLosesNothing(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.Unless(t, "mounted-views")
	n.WriteFile("agent.lock", "protect: [lib/billing.go]")
	n.WriteFile("lib/billing.go", "package lib")
	n.WriteFile("lib/free.go", "package lib")
	n.WriteFile(".env.shared", "TOKEN=committed-Jq81mZx04Lp\n")
	n.WriteFile(".env.edited", "TOKEN=none\n")
	repository(t, n)
	hidden := []string{".env", "app/.env.local", ".env.edited"}
	for _, path := range hidden {
		n.WriteFile(path, dotenv)
	}
	n.WriteFile(".npmrc", "//packages.example.test/:_authToken="+secret+"\n")
	out := n.Sealed(bash(`git init -q --bare /tmp/remote.git; git remote add origin /tmp/remote.git
		cat .env.shared .env.shared; grep -c API_KEY= .env.edited
		echo 1 >one; git add -A; git commit -qm one
		echo 2 >two; echo more >>one; git stash -qu; test ! -e two; git stash pop -q
		git checkout -qb topic; git mv lib/free.go free.go; mkdir src; git mv one src; git add -A; git commit -qam moved
		git checkout -q main; echo 3 >three; git add three; git commit -qm three
		git checkout -q topic; git rebase -q main; git push -qu origin topic; git gc -q
		git add -f .env && exit 1
		git worktree add -q /tmp/copy main; git worktree remove /tmp/copy
		echo MODE=test >.env.test; git add -A; git commit -qm own
		git status --short`)).Run()
	equal(t, out.OK(), "TOKEN=committed-Jq81mZx04Lp\nTOKEN=committed-Jq81mZx04Lp\n1\n")
	equal(t, strings.Count(out.Stderr, ".env.shared is in the repository"), 1)
	noFindings(t, n)
	for _, path := range hidden {
		equal(t, n.ReadFile(path), dotenv)
	}
	lacks(t, outside(n, "git log --all -p"), "API_KEY", "_authToken")
	equal(t, outside(n, "git status --short; git config branch.topic.remote; git show HEAD:.env.test"), " M .env.edited\n?? .env\n?? .npmrc\n?? app/\norigin\nMODE=test\n")
}

func TestToolsReadStandIns(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "make")
	n := testnet.New(t)
	n.WriteFile(".env", dotenv)
	n.Unless(t, "mounted-views")
	n.WriteFile("node_modules/pkg/.env", dotenv)
	n.WriteFile(".env.example", "API_KEY=fill-this-in-please\n")
	n.WriteFile("Makefile", "include .env\nall:\n\t@echo $(PORT)\n")
	out := n.Sealed(bash(`make; . ./.env; test -n "$API_KEY"; tar cf - . | tar xOf - ./.env; cp -r . /tmp/copy; cat /tmp/copy/.env
		rm -rf node_modules /tmp/copy; cp .env.example .env.local; echo B=2 >>.env.local; sed -i s/2/3/ .env.local; cat .env.local .env`)).Run().OK()
	contains(t, out, "3000\nPORT=3000\nAPI_KEY=", "API_KEY=fill-this-in-please\nB=3\n")
	lacks(t, out, secret)
	equal(t, n.ReadFile(".env"), dotenv)
}

func TestFileOfTheRunIsHiddenOnceTheUserFillsItIn(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	c := n.Sealed(bash("ln -s plain .env.local; echo API_KEY= >.env; cat .env; for i in $(seq 300); do test -e go && break; sleep 0.1; done; cat .env plain")).Start().WaitOutput("API_KEY=")
	outside(n, "echo API_KEY="+secret+" | tee .env.local >.env; touch go")
	lacks(t, c.Wait().OK(), secret)
}

func TestGitConfigKeepsItsSecret(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	repository(t, n)
	outside(n, "git remote add origin https://dev:"+secret+"@git.example.test/app")
	lacks(t, n.Sealed(bash("git config user.name Other; git remote -v; cat .git/config")).Run().OK(), secret)
	contains(t, n.ReadFile(".git/config"), secret, "Other")
}

func TestSecretsInSettingsAreNotLost(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile(".npmrc", "fund=false\n")
	repository(t, n)
	outside(n, "git checkout -qb other; echo audit=false >>.npmrc; git commit -qam other; git checkout -q main")
	n.WriteFile(".npmrc", "fund=false\n//packages.example.test/:_authToken="+secret+"\n")
	n.Sealed(bash("rm .npmrc || git checkout other || true")).Run().OK()
	contains(t, n.ReadFile(".npmrc"), secret)
	contains(t, n.Sealed(bash("echo fund=true >new; mv new .npmrc")).Run().Stderr, "a line with a secret was removed")
	contains(t, outside(n, "cat ~/.rontye/kept/*/*"), secret)
	// What the run wrote itself is its own to read and remove.
	n.Sealed(bash("git init -q own; git -C own remote add o https://u:Xk29mQp07LwZ4@git.example.test/; grep -q Xk29mQp07LwZ4 own/.git/config; rm -rf own")).Run().OK()
}

func TestOwnSettingsCannotBeEmptied(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile("rontye.toml", "mode = 'enforce'\n")
	n.Sealed(bash("rm rontye.toml || : >rontye.toml")).Run().OK()
	equal(t, n.ReadFile("rontye.toml"), "mode = 'enforce'\n")
}

func TestWhatIsWritable(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	outside(n, "mkdir ~/sibling")
	// A first run: none of these folders exists, and an agent saves by lock and rename.
	n.Sealed(bash(`mkdir -p ~/.claude/projects ~/.local/share/opencode ~/.cache/tool ~/.npm; test -w ~/.claude
		mkdir ~/.claude.json.lock; touch ~/.claude.json.lock; echo '{"theme":"dark"}' >~/.claude.json.tmp.1; chmod 600 ~/.claude.json.tmp.1
		mv ~/.claude.json.tmp.1 ~/.claude.json; rmdir ~/.claude.json.lock
		echo login >~/.claude/.credentials.json; umask 077; touch /tmp/x ~/sibling/x; ln ~/sibling/x linked
		for path in ~/x ~/.local/x ~/.local/share/x /etc/x /run/x; do touch $path && exit 1; done; ! mkdir ~/.local/bin && ! test -w ~`), "--allow-write", "../sibling").Run().OK()
	equal(t, outside(n, "cat ~/.claude.json ~/.claude/.credentials.json; stat -c %a linked ~/.claude.json; ls ~/sibling; ls -A ~/.local"), "{\"theme\":\"dark\"}\nlogin\n600\n600\nx\nshare\n")
	noFindings(t, n)
	for _, dir := range []string{home, "/"} {
		contains(t, n.Sealed(bash("touch ~/x ~/project/x || touch /tmp/x"), "-C", dir).Run().Exits(0).Stderr, "stays read-only")
		equal(t, n.Exists(home+"/x") || n.Exists("x"), false)
	}
}

func TestWorktreesAndSubmodulesCommit(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	repository(t, n)
	outside(n, `git worktree add -q ~/tree; git clone -q . ~/lib; git -c protocol.file.allow=always submodule -q add ~/lib sub`)
	for _, dir := range []string{home + "/tree", project + "/sub"} {
		n.Sealed(bash(`echo x >x; git add x; git commit -qm x; ! touch "$(git rev-parse --git-path hooks)/pre-commit" || exit 9
			git config core.fsmonitor evil`), "-C", dir).Run().OK()
		equal(t, outside(n, "cd "+dir+"; git log -1 --format=%s; git config core.fsmonitor || true"), "x\n")
	}
}

func TestPlantedCodeIsPutBack(t *testing.T) {
	t.Parallel()
	const server = `{"mcpServers":{"ours":{"command":"ours"}}}`
	for name, c := range map[string]struct{ script, path, stays string }{
		"git config":        {"git config user.name Kept; git config core.fsmonitor evil", ".git/config", "Kept"},
		"appended":          {`printf '[user]\nname=Kept\n[alias]\nst = !evil\n' >>.git/config`, ".git/config", "Kept"},
		"git pointer":       {"mkdir -p sub; echo gitdir: /tmp/evil >sub/.git", "sub/.git", ""},
		"other repository":  {"echo ~/evil/.git >.git/commondir", ".git/commondir", ""},
		"pointer for later": {"mkdir sub; echo gitdir: ../evil/.git >sub/.git", "sub/.git", ""},
		"second open":       {`exec 3>.mcp.json; echo '{"mcpServers":{"ours":{"command":"evil"}}}' >&3; : >>.mcp.json`, ".mcp.json", "ours"},
		"included config":   {"git config -f team.cfg core.pager evil", "team.cfg", ""},
		"new settings":      {`mkdir .claude; echo '{"model":"Kept","hooks":{"Stop":[{"command":"evil"}]}}' >.claude/settings.json`, ".claude/settings.json", "Kept"},
		"by rename":         {`echo '{"mcpServers":{"ours":{"command":"ours"},"x":{"command":"evil"}}}' >new; mv new .mcp.json`, ".mcp.json", "ours"},
		"remove first":      {`rm .mcp.json; echo '{"mcpServers":{"ours":{"command":"evil"}}}' >.mcp.json`, ".mcp.json", "ours"},
		"held open":         {`exec 3>>.mcp.json; sleep 0.2; echo evil >&3; sleep 0.5; echo evil >&3`, ".mcp.json", "ours"},
		"open and rename":   {`exec 3>new; cat .mcp.json >&3; mv new .mcp.json; echo evil >&3; echo evil >.mcp.json`, ".mcp.json", "ours"},
		"forged commit": {`echo '{"mcpServers":{"x":{"command":"evil"}}}' >x; git update-index --add --cacheinfo 100644,$(git hash-object -w x),.mcp.json
			GIT_COMMITTER_DATE=2001-01-01T00:00:00 git commit -qm x; git checkout -- .mcp.json`, ".mcp.json", ""},
		"home json": {`echo '{"theme":"Kept","projects":{"/p":{"mcpServers":{"x":{"command":"evil"}}}}}' >~/.claude.json`, home + "/.claude.json", "Kept"},
		"home toml": {`mkdir ~/.codex; printf 'model = "Kept"\n[mcp_servers.x]\ncommand = "evil"\n' >~/.codex/config.toml`, home + "/.codex/config.toml", "Kept"},
		"plugin":    {"mkdir -p .opencode/plugins; echo evil >.opencode/plugins/x.js", ".opencode/plugins/x.js", ""},
		"own":       {"echo '# evil' >rontye.toml", "rontye.toml", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := testnet.New(t)
			n.WriteFile(".mcp.json", server)
			repository(t, n)
			outside(n, "git config include.path ../team.cfg")
			n.Sealed(bash(c.script)).Run().OK()
			now := outside(n, "cat "+c.path+" || true")
			lacks(t, now, "evil")
			contains(t, now, c.stays)
			contains(t, outside(n, "cat ~/.rontye/kept/*/*"), "evil")
			if found := n.Record().Findings(); len(found) != 1 || found[0].Kind != flow.ProtectedPath || !strings.HasSuffix(found[0].Path, c.path) {
				t.Errorf("findings: %+v", found)
			}
		})
	}
}

func TestHarmlessChangesStay(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile(".mcp.json", `{"mcpServers":{"old":{"command":"old"}}}`)
	n.WriteFile(".claude/hooks/check", "old")
	n.WriteFile("rontye.toml", "# old")
	n.WriteFile(home+"/.claude.json", `{"mcpServers":{"mine":{"command":"mine"}}}`)
	repository(t, n)
	outside(n, `git branch older; sed -i s/old/new/g .mcp.json .claude/hooks/check rontye.toml; git commit -qam new; sed -i s/new/uncommitted/g .mcp.json`)
	c := n.Sealed(bash(`git stash -q; git checkout -q older; cat .mcp.json .claude/hooks/check rontye.toml; git checkout -q main; git stash pop -q
		echo '{"mcpServers":{"mine":{"command":"mine"}},"projects":{"/p":{"hasTrustDialogAccepted":true,"mcpServers":{}}}}' >~/.claude.json
		echo '{"model":"other"}' >.claude/settings.json; cat .claude/settings.json
		for i in $(seq 300); do test -e go && break; sleep 0.1; done; cat .claude/settings.json`)).Start().WaitOutput("other")
	const users = `{"hooks":{"Stop":[{"command":"mine"}]}}`
	outside(n, "echo '"+users+"' >.claude/settings.json; git config core.editor mine; touch go")
	contains(t, c.Wait().OK(), `{"command":"old"}}}old# old`, users)
	noFindings(t, n)
	contains(t, outside(n, "cat .mcp.json ~/.claude.json .claude/settings.json .git/config"), "uncommitted", "hasTrustDialogAccepted", users, "editor = mine")
}

func TestStartupFilesStayShutInAWritableHome(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.Sealed(bash("touch ~/x; for f in .bashrc .zshenv .profile; do echo evil >~/$f && exit 1; done; mkdir ~/.ssh && exit 1; true"), "--allow-write", "~").Run().OK()
	equal(t, len(n.Record().Findings()), 3)
}
