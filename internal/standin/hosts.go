package standin

import (
	"net/url"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/internal/policy"
)

// hosts is a union. Members may be nil.
type hosts []secrets.Hosts

func (all hosts) Contains(host string, port uint16) bool {
	return slices.ContainsFunc(all, func(h secrets.Hosts) bool { return h != nil && h.Contains(host, port) })
}

// orIssuer leaves an empty union to the vault, which goes by the prefix.
func (all hosts) orIssuer() secrets.Hosts {
	if len(all) == 0 {
		return nil
	}
	return all
}

func names(patterns []string) secrets.Names { return secrets.Names(strings.Join(patterns, " ")) }

// parseURL also takes a bare host, and "//host/path".
func parseURL(text string) *url.URL {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "https://" + strings.TrimPrefix(text, "//")
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Contains(u.Host, "*") {
		return nil
	}
	return u
}

// urlHosts are the hosts of URLs, each on its own port.
func urlHosts(urls ...string) (all hosts) {
	for _, text := range urls {
		u := parseURL(text)
		if u == nil {
			continue
		}
		ports := []string{""}
		if u.Port() == "" {
			if ports = []string{":443"}; u.Scheme == "http" {
				ports = append(ports, ":80")
			}
		}
		for _, port := range ports {
			if rule, err := policy.ParseRule(policy.Member, u.Host+port); err == nil {
				all = append(all, policy.NewHostSet(rule))
			}
		}
	}
	return all
}

func variableHosts(getenv func(string) string, variables []string) (all hosts) {
	for _, name := range variables {
		if value := getenv(name); value != "" {
			all = append(all, urlHosts(value)...)
		}
	}
	return all
}

// service is one whose clients send the token as it is, in a header.
type service struct {
	keyVars  string
	hosts    secrets.Names
	hostVars string
}

func services() []service {
	return []service{
		{"GH_TOKEN GITHUB_TOKEN GITHUB_PAT GITHUB_PERSONAL_ACCESS_TOKEN COPILOT_GITHUB_TOKEN HOMEBREW_GITHUB_API_TOKEN", secrets.GitHub, "GH_HOST GITHUB_HOST GITHUB_API_URL GITHUB_SERVER_URL"},
		{"GH_ENTERPRISE_TOKEN GITHUB_ENTERPRISE_TOKEN", "", "GH_HOST GITHUB_API_URL GITHUB_SERVER_URL"},
		{"GITLAB_TOKEN GLAB_TOKEN GITLAB_ACCESS_TOKEN", "gitlab.com *.gitlab.com", "GITLAB_HOST GITLAB_URL GITLAB_URI GITLAB_API_URL CI_SERVER_URL"},
		{"HF_TOKEN HUGGING_FACE_HUB_TOKEN", "huggingface.co *.huggingface.co *.huggingface.cloud", "HF_ENDPOINT"},
		{"CLOUDFLARE_API_TOKEN CF_API_TOKEN", "api.cloudflare.com gateway.ai.cloudflare.com", "CLOUDFLARE_API_BASE_URL"},
		{"VERCEL_TOKEN", "vercel.com api.vercel.com", ""},
		{"NETLIFY_AUTH_TOKEN", "api.netlify.com", ""},
		{"DIGITALOCEAN_ACCESS_TOKEN DIGITALOCEAN_TOKEN", "api.digitalocean.com", ""},
		{"STRIPE_API_KEY STRIPE_SECRET_KEY", "*.stripe.com", "STRIPE_API_BASE"},
		{"SENDGRID_API_KEY", "api.sendgrid.com", ""},
		{"RESEND_API_KEY", "api.resend.com", ""},
		{"LINEAR_API_KEY", "api.linear.app mcp.linear.app", ""},
		{"NOTION_TOKEN NOTION_API_KEY", "api.notion.com", ""},
		{"REPLICATE_API_TOKEN", "api.replicate.com", ""},
		{"PERPLEXITY_API_KEY", "api.perplexity.ai", ""},
		{"BRAVE_API_KEY", "api.search.brave.com", ""},
	}
}

func awsHosts(getenv func(string) string) hosts {
	return append(variableHosts(getenv, []string{"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "ANTHROPIC_BEDROCK_BASE_URL"}), secrets.AWS)
}

// guessHosts gives ACME_API_TOKEN the host of ACME_API_URL or ACME_HOST, and of
// the issuer that its prefix names.
func guessHosts(name, value string, getenv func(string) string) secrets.Hosts {
	if strings.HasPrefix(name, "AWS_") {
		return awsHosts(getenv)
	}
	var own hosts
	for stem := name; strings.Contains(stem, "_"); {
		stem = stem[:strings.LastIndexByte(stem, '_')]
		own = append(own, variableHosts(getenv, []string{
			stem + "_URL", stem + "_BASE_URL", stem + "_API_URL", stem + "_API_BASE", stem + "_ENDPOINT", stem + "_HOST", stem + "_ADDR",
		})...)
	}
	if len(own) == 0 {
		return nil
	}
	return append(own, secrets.IssuerHosts(value))
}

// words splits a name at punctuation and at camel case, in lower case.
func words(name string) []string {
	var spaced []byte
	for i := range len(name) {
		c := name[i]
		if c-'A' < 26 && i > 0 && name[i-1]-'a' < 26 {
			spaced = append(spaced, ' ')
		}
		if (c|0x20)-'a' >= 26 {
			c = ' '
		}
		spaced = append(spaced, c|0x20)
	}
	return strings.Fields(string(spaced))
}

func among(word, list string) bool { return strings.Contains(" "+list+" ", " "+word+" ") }

// secretName reports whether a variable or setting is named for a secret.
func secretName(name string) bool {
	all := words(name)
	if len(all) == 0 || name == "PWD" ||
		among(all[len(all)-1], "file path dir id url uri name sock socket host port type helper command provider providers "+
			"method mode enabled length size limit ttl expiry expiration header prefix endpoint domain user username env store arn") {
		return false
	}
	secret := false
	for _, w := range all {
		if among(w, "public publishable anon gpg cache max") {
			return false
		}
		secret = secret || among(w, "key keys pass pwd pw pat pin auth credential credentials salt bearer jwt") ||
			slices.ContainsFunc([]string{"token", "secret", "password", "passwd", "passphrase", "apikey"}, func(end string) bool { return strings.HasSuffix(w, end) })
	}
	return secret
}

// holdsSecret leaves out a variable that says where a secret is kept.
func holdsSecret(name, value string) bool {
	if !secretName(name) {
		return false
	}
	if rest, ok := strings.CutPrefix(strings.TrimLeft(value, "~."), "/"); ok {
		top, _, _ := strings.Cut(rest, "/")
		return value[0] == '/' && top != "Users" && strings.Trim(top, "abcdefghijklmnopqrstuvwxyz") != ""
	}
	return !strings.HasPrefix(value[min(1, len(value)):], `:\`)
}
