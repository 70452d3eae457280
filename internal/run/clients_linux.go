package run

import (
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/tls"
)

// withoutProxy takes the host's proxy out of the environment, and its password
// out of the variables of other tools. The gateway uses that proxy itself.
func withoutProxy(env environ) environ {
	names := []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"}
	var cuts []string
	for _, name := range names {
		address := env.get(name)
		if _, rest, ok := strings.Cut(address, "://"); ok {
			address = rest
		}
		if at := strings.LastIndexByte(address, '@'); at >= 0 {
			if _, password, _ := strings.Cut(address[:at], ":"); password != "" {
				plain, _ := url.PathUnescape(password)
				cuts = append(cuts, address[:at+1], "", "proxyPassword="+password, "proxyPassword=", "proxyPassword="+plain, "proxyPassword=")
			}
		}
	}
	if env = env.without(names...); cuts != nil {
		cut := strings.NewReplacer(cuts...)
		for i, entry := range env {
			env[i] = cut.Replace(entry)
		}
	}
	return env
}

// Read adds the CA to the stores of roots that clients bring along, such as a
// JDK's. A view would keep such a file from being replaced or removed.
func (r *rules) Read(by landlock.Caller, f landlock.File) ([]byte, error) {
	if content := r.nssFile(by, f); content != nil {
		return content, nil
	}
	standIn, err := r.Enforcer.Read(by, f)
	if err != nil || standIn != nil || !f.Mode.IsRegular() {
		return standIn, err
	}
	const largest = 8 << 20
	return r.trust.Amend(tls.Reading{
		Path: f.Path, Name: f.Asked,
		Content: func() ([]byte, error) { return f.Content(largest) },
		Program: func() (string, []string) {
			p := by()
			if p == nil {
				return "", nil
			}
			binary, _ := os.Readlink("/proc/" + strconv.Itoa(p.PID) + "/exe")
			return filepath.Base(binary), p.Args
		},
	}), nil
}

// serveClient shows what a program needs, the first time that one of its kind
// starts. Others that start meanwhile wait for that.
func (r *rules) serveClient(p *flow.Process) {
	show := func(kind string, views func() []landlock.View) {
		once, _ := r.shown.LoadOrStore(kind, new(sync.Once))
		once.(*sync.Once).Do(func() {
			if err := r.run.tree.Broker.Show(views()); err != nil {
				r.run.later(err.Error())
			}
		})
	}
	switch {
	case p.Name() == "ssh":
		show("ssh", sshViews)
	case isHeadlessShell(p):
		show("nss", r.nssViews)
	}
	for _, dir := range policyFolders(p.Name()) {
		show(dir, func() []landlock.View {
			return []landlock.View{{Path: config.ResolveLinks(dir + "/policies/managed/rontye.json"), Content: r.trust.ChromiumPolicy()}}
		})
	}
}

// policyFolders are where a browser of this name may look for managed policies.
func policyFolders(program string) []string {
	switch program {
	case "chromium", "chromium-browser":
		return []string{"/etc/chromium"}
	case "chrome":
		return []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"}
	case "msedge":
		return []string{"/etc/opt/edge"}
	case "brave":
		return []string{"/etc/brave"}
	}
	return nil
}
