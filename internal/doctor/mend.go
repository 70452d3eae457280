package doctor

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/rontye/rontye/internal/seal"
)

// mend says what would get a rung past the step that failed. The cause comes
// from another process, so its text is all there is to go by.
func (m machine) mend(rung seal.Rung, cause string) (advice string, commands []string) {
	has := func(text string) bool { return strings.Contains(cause, text) }
	sysctl := func(name string) string { return m.read("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) }
	refused := has("operation not permitted") || has("permission denied")
	contained := m.exists("/.dockerenv") || m.exists("/run/.containerenv") || strings.Contains(m.read("/proc/self/status"), "\nSeccomp:\t2")
	switch {
	case has("only on Linux"):
		return "Run rontye in a Linux virtual machine or container.", nil
	case has("ulimit -Hx"):
		return "Lift the hard limit on file locks, in limits.conf or the unit's LimitLOCKS.", nil
	case has("seccomp filter") && has("busy"):
		return "Another supervisor has this process tree's one seccomp listener. Start rontye outside it.", nil
	case has("seccomp filter") && !refused:
		return "Boot Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER.", nil
	case has("Landlock") && has("not supported"):
		lsm := strings.TrimSuffix("landlock,"+m.read("/sys/kernel/security/lsm"), ",")
		return "Landlock is built in but off. Add it to the kernel's list of security modules, as in lsm=" + lsm + ", and reboot.", nil
	case has("Landlock"):
		return "Boot a kernel built with CONFIG_SECURITY_LANDLOCK. In a container, the seccomp profile must allow the three landlock_ calls, as Docker's default does.", nil
	case has("sock_diag"):
		return "Load the modules that tell who listens on a port.", modprobe("inet_diag tcp_diag udp_diag")
	case rung != seal.Netns:
	case has("kernel module") && !refused:
		return "Load the nftables modules. For a container, do it on the host.", modprobe("nf_tables nft_tproxy nft_log nfnetlink_log")
	case sysctl("user.max_user_namespaces") == "0":
		return "Allow user namespaces.", setting("user.max_user_namespaces=16384")
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return "Allow ordinary users to make user namespaces.", setting("kernel.unprivileged_userns_clone=1")
	case contained && has("mount a new /proc"):
		return "The container masks parts of /proc, so no new one can be mounted. Start it with --security-opt systempaths=unconfined.", nil
	case contained:
		return "A container or a seccomp filter refuses this step. For Docker, start it with --security-opt seccomp=unconfined " +
			"--security-opt apparmor=unconfined --security-opt systempaths=unconfined. These loosen the container itself, and the seccomp rung needs none of them.", nil
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor keeps user namespaces for programs whose profile allows them. Give this binary alone such a profile; " +
			"keep it where only root can replace it.", m.appArmor()
	}
	if refused {
		return "A security module or a seccomp filter refuses this step; the kernel's audit log names which.", []string{"sudo journalctl -k --since -5min"}
	}
	return "", nil
}

func modprobe(modules string) []string {
	return []string{
		"sudo modprobe -a " + modules,
		"printf '%s\\n' " + modules + " | sudo tee -a /etc/modules-load.d/rontye.conf",
	}
}

func setting(assignment string) []string {
	return []string{"echo " + assignment + " | sudo tee -a /etc/sysctl.d/60-rontye.conf", "sudo sysctl --system"}
}

func (m machine) appArmor() (commands []string) {
	const file, installed = "/etc/apparmor.d/rontye", "/usr/local/bin/rontye"
	path := cmp.Or(m.binary, installed)
	// A profile's path is a pattern, so only a plain one stands for this binary alone.
	if strings.ContainsFunc(path, func(c rune) bool {
		return c > unicode.MaxASCII || !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("/._-+ ", c)
	}) {
		commands, path = []string{"sudo install '" + strings.ReplaceAll(path, "'", `'\''`) + "' " + installed}, installed
	}
	return append(commands,
		`printf '%s\n' 'abi <abi/4.0>,' 'include <tunables/global>' 'profile rontye "`+path+`" flags=(unconfined) {' '  userns,' '}' | sudo tee `+file,
		"sudo apparmor_parser -r "+file)
}
