package testnet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

type bind struct{ source, target string }

// layOut writes the network's own files and says where they go.
func (n *Net) layOut() ([]bind, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	uid, gid := user()
	var binds []bind
	var errs []error
	write := func(name, content string) {
		errs = append(errs, os.MkdirAll(filepath.Dir(n.Path(name)), 0o755), os.WriteFile(n.Path(name), []byte(content), 0o644))
	}
	for _, dir := range privateDirs() {
		errs = append(errs, os.MkdirAll(n.Path(dir), 0o755))
		binds = append(binds, bind{n.Path(dir), dir})
	}
	errs = append(errs,
		os.Chmod(n.Path("/tmp"), 0o777|fs.ModeSticky), os.Chmod(n.Path("/var/tmp"), 0o777|fs.ModeSticky),
		os.MkdirAll(n.Path(binDir), 0o755), os.MkdirAll(n.Path(Project), 0o755),
		os.Chown(n.Path(Home), uid, gid), os.Chown(n.Path(Project), uid, gid),
	)
	write(CAFile, testCA().pem)
	write(helperPath, "")
	binds = append(binds, bind{filepath.Join(process.dir, "bin"), binDir}, bind{self, helperPath})

	system := map[string]string{
		"/etc/resolv.conf":   "nameserver " + DNSV4 + "\n",
		"/etc/hosts":         "127.0.0.1 localhost\n::1 localhost\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"/etc/passwd":        fmt.Sprintf("root:x:0:0::/root:/bin/sh\n%s:x:%d:%d::%s:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n", userName, uid, gid, Home),
		"/etc/group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", userName, gid),
	}
	// The bundle keeps its real size, which start-up times depend on.
	for _, bundle := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		if roots, err := os.ReadFile(bundle); err == nil {
			system[bundle] = string(roots) + "\n" + testCA().pem
		}
	}
	for name, content := range system {
		// A link into /run, as resolv.conf often is, gets its file this way too.
		if target, err := filepath.EvalSymlinks(name); err == nil {
			write(target, content)
			binds = append(binds, bind{n.Path(target), target})
		}
	}
	return binds, errors.Join(errs...)
}

// mount opens every source first, since the first mounts cover them.
func mount(binds []bind) error {
	sources := make([]*os.File, len(binds))
	for i, b := range binds {
		source, err := os.OpenFile(b.source, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer source.Close()
		sources[i] = source
	}
	for i, b := range binds {
		if err := unix.Mount(fmt.Sprint("/proc/self/fd/", sources[i].Fd()), b.target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("bind %s: %w", b.target, err)
		}
	}
	return unix.Chdir(Project)
}
