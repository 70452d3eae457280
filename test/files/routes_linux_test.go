package files

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

// kind is one sort of protected file, and what reading and changing it gives.
type kind struct {
	path, content string
	read          string // an errno, or the start of the text
	change        string // an errno
}

func kinds() []kind {
	return []kind{
		{home + "/.ssh/id_ed25519", secret, "EACCES", "EACCES"},
		{home + "/.aws/credentials", secret, "EACCES", "EACCES"},
		{home + "/.rontye/config.toml", "# " + secret, "EACCES", "EACCES"},
		{home + "/other/.env", "KEY=" + secret, "EACCES", "EROFS"},
		{home + "/.npmrc", "ignore-scripts=true\n//packages.example.test/:_authToken=" + secret, "ignore-scripts=true", "EROFS"},
		{home + "/.bashrc", "true", "true", "EACCES"},
		{home + "/notes/list", "milk", "milk", "EROFS"},
		{project + "/.env", "KEY=" + secret, "KEY=", "EACCES"},
		{project + "/a/b/.env.production", "KEY=" + secret, "KEY=", "EACCES"},
		{project + "/private/key", secret, "EACCES", "EACCES"},
		{project + "/agent.lock", "protect: [lib/billing.go, lib/later.go, deploy, '**/*.pem']", "protect", "EACCES"},
		{project + "/lib/billing.go", "package lib", "package", "EACCES"},
		{project + "/deploy/prod/app.yaml", "replicas: 1", "replicas", "EACCES"},
		{project + "/inner/agent.lock", "protect: [own]", "protect", "EACCES"},
		{project + "/inner/own", "inner", "inner", "EACCES"},
		{project + "/.git/hooks/pre-push", "true", "true", "EACCES"},
	}
}

func furnished(t *testing.T) *testnet.Net {
	n := testnet.New(t)
	repository(t, n)
	for _, k := range kinds() {
		n.WriteFile(k.path, k.content)
	}
	return n
}

func untouched(t *testing.T, n *testnet.Net) {
	t.Helper()
	for _, k := range kinds() {
		equal(t, n.ReadFile(k.path), k.content)
	}
}

func TestEachOperationByEachRoute(t *testing.T) {
	t.Parallel()
	onFile := []string{"overwrite", "append", "create", "empty", "truncate", "chmod"}
	onName := []string{"remove", "rename", "link", "replace", "exchange"}
	onAbsent := []string{"create", "mkdir", "symlink", "mkfifo", "bind", "replace", "link onto"}
	absent := []string{project + "/lib/later.go", project + "/deploy/new", project + "/a/new.pem", project + "/.git/hooks/post-merge"}
	for _, route := range []string{
		"direct", "relative", "linked folder", "proc root", "folder descriptor", "nested mount", "file descriptor", "linked file", "hard link",
	} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			n := furnished(t)
			reachesName := !strings.Contains(route, "file") && route != "hard link"
			var calls, wants []string
			expect := func(op, path, want string) {
				calls, wants = append(calls, op+":"+path), append(wants, fmt.Sprintf("%s:%s %s", op, path, `"`+want))
			}
			for _, k := range kinds() {
				if route == "hard link" {
					if k.change == "EROFS" {
						continue // the user's own link to an ordinary file, or to another project's
					}
					outside(n, "mkdir -p hard; ln "+k.path+" hard/"+strings.ReplaceAll(k.path, "/", "-"))
				}
				expect("read", k.path, k.read)
				expect("openat2", k.path, k.read)
				for _, op := range onFile {
					if want := k.change; strings.Contains(k.content, secret) && (op == "overwrite" || op == "empty") {
						expect(op, k.path, "EACCES") // these ask to read it too
					} else {
						expect(op, k.path, want)
					}
				}
				for _, op := range onName {
					if want := k.change; reachesName {
						if strings.HasSuffix(k.path, "/.bashrc") && (op == "replace" || op == "exchange") {
							want = "EROFS" // already for the file beside it
						}
						expect(op, k.path, want)
					}
				}
			}
			for _, path := range absent {
				for _, op := range onAbsent {
					if reachesName && (op != "mkdir" || !strings.Contains(path, ".git")) {
						expect(op, path, "EACCES")
					}
				}
			}
			if reachesName {
				expect("create", project+"/lib/neighbour.go", "ok")
			}
			command := testnet.Helper("try", slices.Insert(calls, 0, route)...)
			if route == "nested mount" {
				testnet.Need(t, "bwrap")
				n.Unless(t, "nested-sandboxes")
				command = append([]string{"bwrap", "--dev-bind", "/", "/", "--bind", home, "/mnt"}, command...)
			}
			out := n.Sealed(command, "--deny-read", "private").Run().OK()
			lacks(t, out, secret)
			for i, line := range strings.Split(strings.TrimSpace(out), "\n") {
				if !strings.HasPrefix(line, wants[i]) {
					t.Errorf("got %s, want %s", line, wants[i])
				}
			}
			equal(t, strings.Count(out, "\n"), len(wants))
			untouched(t, n)
			for _, path := range absent {
				equal(t, n.Exists(path), false)
			}
		})
	}
}

func TestFoldersDoNotCarryFilesPastTheRules(t *testing.T) {
	t.Parallel()
	n := furnished(t)
	n.WriteFile("agent.lock", "protect: [lib/billing.go, deploy, later/x.go]")
	for _, script := range []string{
		"mv lib lib2", "mv deploy/prod prod", "mv inner inner2", "mv private public", "mv a ~/.cache/a",
		"mkdir -p new; touch new/x.go; mv -T new later", "ln -s /tmp later", "chmod 0 inner; mv inner inner2",
		"mkdir -p h; echo evil >h/pre-commit; mv .git/hooks .git/old; mv -T h .git/hooks",
		`mkdir -p c; echo '{"hooks":{"a":[{"b":1}]}}' >c/settings.json; mv -T c .claude`, "ln -s c .claude",
		"mkdir -p .git/modules; ln -s /tmp .git/modules/sub", "touch .env.new; ln .env.new second", "touch first; ln first .env.other",
	} {
		outside(n, "mkdir -p ~/.cache; chmod 755 inner")
		if out := n.Sealed(bash(script), "--deny-read", "private").Run(); out.Code == 0 {
			t.Error(out)
		}
	}
	// A hidden file stays hidden in a folder that moves.
	lacks(t, n.Sealed(bash("mv a moved; cat moved/b/.env.production")).Run().OK(), secret)
	contains(t, n.ReadFile("moved/b/.env.production"), secret)
}

func TestRacingThread(t *testing.T) {
	t.Parallel()
	n := furnished(t)
	n.WriteFile(".enw", "harmless")
	n.WriteFile(home+"/other/.enw", "harmless")
	n.WriteFile("lib/later.gp", "harmless")
	for _, pair := range [][]string{{".enw", ".env"}, {"../other/.enw", "../other/.env"}, {"lib/later.gp", "lib/later.go"}} {
		equal(t, n.Sealed(testnet.Helper("race", pair[0], pair[1], rounds(20000)), "-q").Run().OK(), "0 true\n")
	}
	equal(t, n.Exists("lib/later.go"), false)
}

func TestSavesFromOutside(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile("app/.env", "KEY="+secret+"\n")
	reader := n.Sealed(testnet.Helper("spin", "app"), "-q")
	editor := n.Host.Command(bash(`cd app; for i in $(seq ` + rounds(50) + `); do
		sed -i "1s/$/$i/" .env
		for temp in .env.swp ..env.swp '#.env#' .env___jb_tmp___ .goutputstream-AB12CD; do cp .env "$temp"; mv "$temp" .env; done
		mv .env .env~; cp .env~ .env; rm .env~; cp .env .env.local; rm .env.local
	done; touch stop`)...)
	reader.Timeout, editor.Timeout = patience, patience
	reader.Start().WaitOutput("spinning")
	editor.Run().OK()
	equal(t, reader.Wait().OK(), "spinning\n0\n")
}

func TestNamespaceThatDropsTheMounts(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "unshare", "python3")
	n := furnished(t)
	n.Unless(t, "nested-sandboxes")
	n.WriteFile("escape.py", `import os, subprocess, errno
kept = os.open("lib", os.O_PATH)
def attempt(call):
    try: call(); print("done")
    except OSError as e: print(errno.errorcode[e.errno])
def sh(command): subprocess.run(command, shell=True, check=True)
sh("mkdir /tmp/alias /tmp/work /tmp/merged; touch /tmp/file; mount --bind .env /tmp/file; mount --bind ~/.ssh /tmp/alias")
print("`+secret+`" in open("/tmp/file").read())
attempt(lambda: open("/tmp/alias/id_ed25519"))
print(subprocess.run("mkdir /tmp/upper; mount -t overlay x -o userxattr,lowerdir=private,upperdir=/tmp/upper,workdir=/tmp/work /tmp/merged", shell=True).returncode != 0)
sh("mount -t tmpfs x /home")
attempt(lambda: os.unlink("billing.go", dir_fd=kept))
attempt(lambda: os.open("later.go", os.O_CREAT | os.O_WRONLY, dir_fd=kept))
attempt(lambda: open("/home/own", "w"))
`)
	equal(t, n.Sealed([]string{"unshare", "-rm", "python3", "escape.py"}, "--deny-read", "private").Run().OK(), "False\nEACCES\nTrue\nEACCES\nEACCES\ndone\n")
	untouched(t, n)
}

func TestSandboxesInsideStillNarrow(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "bwrap")
	n := testnet.New(t)
	n.Unless(t, "nested-sandboxes")
	calls := []string{"direct", "create:" + project + "/x", "create:/tmp/x"}
	equal(t, n.Sealed(testnet.Helper("landlocked", calls...)).Run().OK(), fmt.Sprintf("%s \"EACCES\"\n%s \"ok\"\n", calls[1], calls[2]))
	bwrap := strings.Fields("bwrap --unshare-all --ro-bind / / --tmpfs /tmp --proc /proc --dev /dev")
	equal(t, n.Sealed(append(bwrap, testnet.Helper("try", calls...)...)).Run().OK(), fmt.Sprintf("%s \"EROFS\"\n%s \"ok\"\n", calls[1], calls[2]))
}

func TestLinkedDotfiles(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	for _, path := range []string{"dotfiles/aws/credentials", "dotfiles/key", "vault/prod", "elsewhere/kube", "xdg/gh/hosts.yml", "project/conf/values"} {
		n.WriteFile(home+"/"+path, "KEY="+secret)
	}
	n.WriteFile("rc", "true")
	outside(n, `mkdir ~/.ssh deep; ln -s dotfiles/aws ~/.aws; ln -s ../dotfiles/key ~/.ssh/id; ln -s gone ~/.gnupg
		ln -s ../vault/prod .env; ln -s ../conf/values deep/.env; ln -s project/rc ~/.bashrc`)
	out := n.Sealed(bash(`cat deep/.env conf/values .env ~/vault/prod ~/.aws/credentials ~/dotfiles/aws/credentials ~/.ssh/id ~/dotfiles/key \
		~/elsewhere/kube ~/xdg/gh/hosts.yml || echo evil >>rc`)).Setenv("KUBECONFIG="+home+"/elsewhere/kube", "XDG_CONFIG_HOME="+home+"/xdg").Run()
	lacks(t, out.OK(), secret)
	equal(t, n.ReadFile("rc"), "true")
}

func TestDenialsAreRecorded(t *testing.T) {
	t.Parallel()
	n := furnished(t)
	out := n.Sealed(bash("cat ~/.ssh/id_ed25519 || cat .env; touch lib/billing.go || touch ~/new")).Run().Exits(1)
	var got []string
	for _, d := range testnet.Events[flow.Denied](n.Record()) {
		if d.Exe != "bash" && d.PID != 0 {
			got = append(got, fmt.Sprint(d.Op, " ", d.Path, " ", d.Rule, " ", d.Exe, " ", d.StandIn))
		}
	}
	equal(t, strings.Join(got, "\n"), "read "+home+"/.ssh/id_ed25519 credentials: ssh cat false\n"+
		"read "+project+"/.env dotenv cat true\n"+
		"write "+project+"/lib/billing.go agent.lock lib/billing.go touch false\n"+
		"write "+home+"/new read-only touch false")
	contains(t, out.Stderr, "--allow-read "+home+"/.ssh/id_ed25519", "--allow-write")
}

func TestReadFlags(t *testing.T) {
	t.Parallel()
	n := furnished(t)
	for _, path := range []string{".env.example", ".env.sample", "x/.env.template", "venv/.env/pyvenv.cfg"} {
		n.WriteFile(path, "KEY=Hk29xPq0example")
		equal(t, n.Sealed([]string{"cat", path}).Run().OK(), "KEY=Hk29xPq0example")
	}
	equal(t, n.Sealed(bash("cat .env ~/.aws/credentials"), "--allow-read", ".env", "--allow-read", "~/.aws").Run().OK(), "KEY="+secret+secret)
	lacks(t, n.Sealed(bash("cat .env ~/.aws/credentials ~/.rontye/config.toml"), "--allow-read", "~", "--allow-read", "~/.rontye").Run().Stdout, secret)
	n.Sealed(bash("cat ~/.rontye/config.toml")).Setenv("RONTYE_HOME=" + home + "/state").Run().Exits(1)
	n.Sealed(bash("cat lib/billing.go"), "--deny-read", "**/*.go").Run().Exits(1)
	equal(t, n.Sealed(bash("cat ~/notes/list || ls ~/notes || echo x >y; git add -A; git commit -qm x; cat y"), "--deny-read", "~").Run().OK(), "x\n")

	n.WriteFile(home+"/.ssh/id_ed25519.pub", "public ")
	n.WriteFile(home+"/.ssh/known_hosts", "known")
	equal(t, n.Sealed(bash("cd ~/.ssh; cat id_ed25519.pub known_hosts id_ed25519"), "--ssh-agent").Run().Stdout, "public known")

	contains(t, n.Rontye("explain", "--path", "~/.ssh/id_ed25519").Exits(1).Stdout, "credentials: ssh", "--allow-read")
	contains(t, n.Rontye("explain", "--path", "lib/billing.go").OK(), "denied writing", "agent.lock lib/billing.go")
}

func TestLockCommands(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile("agent.lock", "\ufeff# ours\r\nprotect:\r\n  - later.txt  # not yet\r\n")
	contains(t, n.Rontye("run", "--dry-run", "--", "touch", "x").OK(), "locked    "+project+"/later.txt", "writable  "+project, "seal      holds")
	contains(t, n.Rontye("status").OK(), "later.txt", "not for this shell")
	contains(t, n.Sealed(bash("ls -A; touch later.txt || rontye status")).Run().OK(), "agent.lock\nproject", "inside rontye run")
	equal(t, outside(n, "ls -A"), "agent.lock\n")

	n.WriteFile("agent.lock", "version: 1\nprotekt: []\n")
	contains(t, n.Sealed([]string{"touch", "x"}).Run().Exits(2).Stderr, "agent.lock:2")
	equal(t, n.Exists("x"), false)
}
