//go:build linux

package everyday

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

func TestGitOverSSH(t *testing.T) {
	n, prefix := heavy(t, "git", "ssh", "ssh-agent")
	origin := n.Origin("git.test")
	n.Host.Sh(`set -e; mkdir -m 700 ~/.ssh ~/server; cd ~/server; git init -q --bare repo
		ssh-keygen -qN '' -t ed25519 -f host; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519
		echo "[git.test]:2222 $(cat host.pub)" >~/.ssh/known_hosts; printf 'Host work\n HostName git.test\n' >~/.ssh/config`).OK()
	// Distributions keep part of ssh's settings in files that root owns.
	must(0, n.Host.Do(func() error {
		const dir = "/etc/ssh/ssh_config.d"
		return errors.Join(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"), os.WriteFile(dir+"/port.conf", []byte("Port 2222\n"), 0o644))
	}))
	n.World.Command(prefix+"/bin/sshd", "-De", "-f", "/dev/null", "-p", "2222", "-h", testnet.Home+"/server/host",
		"-o", "AuthorizedKeysFile=.ssh/id_ed25519.pub", "-o", "StrictModes=no", "-o", "PidFile=none", "-o", "PerSourcePenalties=no").Start()
	n.Host.WaitPort(origin.V4.String() + ":2222")
	const socket = "SSH_AUTH_SOCK=/tmp/agent"
	n.Host.Command("ssh-agent", "-D", "-a", "/tmp/agent").Start().WaitOutput("SSH_AUTH_SOCK")
	n.Host.Command("ssh-add").Setenv(socket).Run().OK()

	flags := []string{"--enforce", "--allow-host", "git.test:2222"}
	if r := n.Sealed(sh("ssh -o BatchMode=yes -o StrictHostKeyChecking=no git.test true"), flags...).Setenv(socket).Run(); r.Code != 255 {
		t.Errorf("without --ssh-agent: %v", r)
	}
	n.Sealed(sh(`git clone -q work:server/repo; cd repo; git -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m pushed
		git push -q origin HEAD; ! cat ~/.ssh/id_ed25519`), append(flags, "--ssh-agent")...).Setenv(socket).Run().OK()
	contains(t, n.Host.Sh("git -C ~/server/repo log --all").OK(), "pushed")
	recorded(t, n, func(c flow.Connect) bool { return c.Host == "git.test" && c.Port == 2222 && c.Allowed })
}
