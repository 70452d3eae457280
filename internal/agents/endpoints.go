package agents

import "strings"

// DotEnv returns the value that a .env file gives a variable, or "".
func DotEnv(data []byte, name string) (value string) {
	for _, e := range entries(data) {
		if strings.EqualFold(strings.TrimPrefix(e.key, "export "), name) {
			value = e.value
		}
	}
	return value
}

// ModelHosts returns the hosts of the base URLs in an agent's settings.
func (s *Snapshot) ModelHosts(a *Agent) []string {
	var urls []string
	for _, setting := range a.Settings {
		urls = append(urls, s.values(document(s.files[setting.Path.Resolve(s.env)], setting.Format), setting.Models)...)
	}
	return hostsOf(urls)
}
