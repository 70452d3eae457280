package secrets

import (
	"path"
	"strings"
	"sync"
)

// Names are host names, separated by spaces. "*.name" covers every subdomain,
// and any other "*" stands for text within one label. They own a secret
// only on the port of HTTPS: on any other it might travel in the clear.
type Names string

// Contains implements [Hosts].
func (n Names) Contains(host string, port uint16) bool {
	if port != 443 && port != 0 {
		return false
	}
	for pattern := range strings.FieldsSeq(string(n)) {
		if strings.HasPrefix(pattern, "*.") && strings.HasSuffix(host, pattern[1:]) {
			return true
		}
		if ok, _ := path.Match(pattern, host); ok && strings.Count(pattern, ".") == strings.Count(host, ".") {
			return true
		}
	}
	return false
}

// GitHub are the hosts that take a GitHub token.
const GitHub Names = "github.com *.github.com raw.githubusercontent.com *.githubcopilot.com"

// AWS are the hosts that take AWS credentials.
const AWS Names = "*.amazonaws.com *.amazonaws.com.cn *.api.aws *.on.aws"

// oneHost is a host on any port.
type oneHost string

func (h oneHost) Contains(host string, _ uint16) bool { return host == string(h) }

// google leaves out storage, where anyone can own a bucket.
type google struct{}

func (google) Contains(host string, port uint16) bool {
	return Names("*.googleapis.com accounts.google.com").Contains(host, port) && !strings.HasSuffix(host, "storage.googleapis.com")
}

// issuer is a kind of token.
type issuer struct {
	kind     string
	prefix   string
	min, max int // characters after the prefix
	in       func(byte) bool
	hosts    Hosts
}

func isDotted(c byte) bool { return isWord(c) || c == '.' }
func isCaps(c byte) bool   { return isUpper(c) || isDigit(c) }

// issuers has longer prefixes before those that they start with.
var issuers = sync.OnceValue(func() (all []issuer) {
	const open = 4096
	add := func(kind, prefixes string, least, most int, in func(byte) bool, hosts Hosts) {
		for prefix := range strings.FieldsSeq(prefixes) {
			all = append(all, issuer{kind, prefix, least, most, in, hosts})
		}
	}
	add("an Anthropic key", "sk-ant-api03- sk-ant-admin01- sk-ant-oat01- sk-ant-ort01- sk-ant-", 20, open, isWord, Names("*.anthropic.com claude.ai *.claude.com"))
	add("an OpenRouter key", "sk-or-v1-", 32, open, isAlnum, Names("openrouter.ai"))
	add("an OpenAI key", "sk-proj- sk-svcacct- sk-admin-", 20, open, isWord, Names("api.openai.com"))
	add("a model provider's key", "sk-", 32, open, isAlnum, Names("api.openai.com api.deepseek.com dashscope*.aliyuncs.com api.moonshot.ai api.moonshot.cn"))
	add("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", 30, open, isAlnum, GitHub)
	add("a GitHub token", "github_pat_", 36, open, isWord, GitHub)
	add("a GitLab token", "glpat- gldt- glrt- glptt-", 20, open, isDotted, Names("gitlab.com *.gitlab.com"))
	add("a Slack token", "xoxb- xoxp- xoxa- xoxs- xoxr- xapp-", 20, open, isWord, Names("slack.com *.slack.com"))
	add("a Stripe key", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", 20, open, isAlnum, Names("*.stripe.com"))
	add(kindAWSID, "AKIA ASIA", 16, 16, isCaps, AWS)
	add("a Google key", "AIza", 35, 35, isWord, google{})
	add("a Google client secret", "GOCSPX-", 28, 28, isWord, google{})
	add("a Google token", "ya29.", 40, open, isDotted, google{})
	add("an npm token", "npm_", 36, open, isAlnum, nil)
	add("a PyPI token", "pypi-AgE", 50, open, isWord, nil)
	add("a RubyGems key", "rubygems_", 48, 48, isHex, nil)
	add("a Docker token", "dckr_pat_", 27, open, isWord, nil)
	add("a Hugging Face token", "hf_", 34, 40, isAlnum, Names("huggingface.co *.huggingface.co"))
	add("a Groq key", "gsk_", 48, open, isAlnum, Names("api.groq.com"))
	add("an xAI key", "xai-", 60, open, isAlnum, Names("api.x.ai"))
	add("a Perplexity key", "pplx-", 40, open, isAlnum, Names("api.perplexity.ai"))
	add("a SendGrid key", "SG.", 66, 66, isDotted, Names("api.sendgrid.com"))
	add("a DigitalOcean token", "dop_v1_ doo_v1_", 64, 64, isHex, Names("api.digitalocean.com"))
	add("a Shopify token", "shpat_ shpss_ shpca_", 32, 32, isHex, Names("*.myshopify.com"))
	add("a Linear key", "lin_api_", 40, 40, isAlnum, Names("*.linear.app"))
	add("a Supabase token", "sbp_", 40, 40, isHex, Names("*.supabase.com"))
	add("a Tailscale key", "tskey-", 30, open, isWord, Names("*.tailscale.com"))
	add("an age key", "AGE-SECRET-KEY-1", 58, 58, isCaps, nil)
	add(kindJWT, "eyJ", 60, 4*open, isDotted, nil)
	return all
})

// issuerOf returns the issuer whose prefix a value has, or the zero one.
func issuerOf(value string) issuer {
	for _, is := range issuers() {
		if strings.HasPrefix(value, is.prefix) {
			return is
		}
	}
	return issuer{}
}

// IssuerHosts returns the hosts of the issuer that a value's prefix names, or nil.
func IssuerHosts(value string) Hosts { return issuerOf(value).hosts }
