package doctor

import (
	"strings"
	"testing"

	"github.com/rontye/rontye/internal/seal"
)

func TestMend(t *testing.T) {
	const (
		appArmor = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
		loopback = "bring up loopback: operation not permitted"
	)
	type files = map[string]string
	for _, c := range []struct {
		binary, cause string
		files         files
		want          string
	}{
		{"/opt/my tools/rontye", loopback, files{appArmor: "1"}, `'profile rontye "/opt/my tools/rontye" flags=(unconfined) {' '  userns,'`},
		{"/home/it's/*", loopback, files{appArmor: "1"}, `sudo install '/home/it'\''s/*' /usr/local/bin/rontye printf`},
		{"", loopback, files{appArmor: "1", "/.dockerenv": ""}, "seccomp=unconfined"},
		{"", "mount a new /proc: operation not permitted", files{"/.dockerenv": ""}, "Start it with --security-opt systempaths=unconfined."},
		{"", "create user and network namespaces: no space left on device", files{"/proc/sys/user/max_user_namespaces": "0"}, "max_user_namespaces=16384"},
		{"", "install nftables rules (kernel modules nf_tables): no such file or directory", nil, "sudo modprobe -a nf_tables nft_tproxy"},
		{"", "use Landlock (needs lsm=landlock): operation not supported", files{"/sys/kernel/security/lsm": "yama"}, "lsm=landlock,yama"},
		{"", "install the seccomp filter (needs Linux 5.19): invalid argument", nil, "Boot Linux 5.19"},
	} {
		m := machine{binary: c.binary, read: func(path string) string { return c.files[path] }, exists: func(path string) bool {
			_, ok := c.files[path]
			return ok
		}}
		advice, commands := m.mend(seal.Netns, c.cause)
		if got := advice + " " + strings.Join(commands, " "); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s", c.cause, got)
		}
	}
}
