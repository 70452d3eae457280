package agents

// Provider is a service that answers model calls.
type Provider struct {
	Name string
	// Hosts are written as those of [Agent]. They leave out names that any
	// customer can own, such as an Azure resource's: those count only as a
	// configured base URL.
	Hosts []string
	// KeyVars are the variables that hold its keys.
	KeyVars []string
	// BaseURLVars are the variables that send those keys to another host.
	BaseURLVars []string
}

// Providers returns the known model providers.
func Providers() []Provider {
	type list = []string
	return []Provider{
		{
			"anthropic", list{"api.anthropic.com"},
			list{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
			list{"ANTHROPIC_BASE_URL"},
		},
		{"openai", list{"api.openai.com", "chatgpt.com"}, list{"OPENAI_API_KEY", "CODEX_API_KEY"}, list{"OPENAI_BASE_URL", "OPENAI_API_BASE"}},
		{"azure", nil, list{"AZURE_OPENAI_API_KEY", "AZURE_API_KEY"}, list{"AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL"}},
		{
			"google", list{"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "aiplatform.googleapis.com", "*-aiplatform.googleapis.com"},
			list{"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
			list{"GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"},
		},
		{"bedrock", bedrockHosts(), list{"AWS_BEARER_TOKEN_BEDROCK"}, list{"ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"}},
		{"factory", list{"api.factory.ai"}, list{"FACTORY_API_KEY"}, list{"FACTORY_API_BASE_URL"}},
		{"opencode", list{"opencode.ai"}, list{"OPENCODE_API_KEY"}, nil},
		{"openrouter", list{"openrouter.ai"}, list{"OPENROUTER_API_KEY"}, list{"OPENROUTER_BASE_URL"}},
		{"dashscope", list{"dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "portal.qwen.ai"}, list{"DASHSCOPE_API_KEY"}, list{"DASHSCOPE_BASE_URL"}},
		{"nous", list{"inference-api.nousresearch.com"}, list{"NOUS_API_KEY"}, nil},
		{"cursor", list{"*.cursor.sh"}, list{"CURSOR_API_KEY"}, nil},
		{"copilot", list{"*.githubcopilot.com"}, list{"COPILOT_GITHUB_TOKEN"}, nil},
		{"vercel", list{"ai-gateway.vercel.sh"}, list{"AI_GATEWAY_API_KEY"}, nil},
		{"mistral", list{"api.mistral.ai", "codestral.mistral.ai"}, list{"MISTRAL_API_KEY"}, nil},
		{"deepseek", list{"api.deepseek.com"}, list{"DEEPSEEK_API_KEY"}, list{"DEEPSEEK_BASE_URL"}},
		{"xai", list{"api.x.ai"}, list{"XAI_API_KEY"}, nil},
		{"groq", list{"api.groq.com"}, list{"GROQ_API_KEY"}, list{"GROQ_BASE_URL"}},
		{"cerebras", list{"api.cerebras.ai"}, list{"CEREBRAS_API_KEY"}, nil},
		{"together", list{"api.together.xyz", "api.together.ai"}, list{"TOGETHER_API_KEY"}, nil},
		{"fireworks", list{"api.fireworks.ai"}, list{"FIREWORKS_API_KEY"}, nil},
		{"moonshot", list{"api.moonshot.ai", "api.moonshot.cn", "api.kimi.com"}, list{"MOONSHOT_API_KEY", "KIMI_API_KEY"}, nil},
		{"zai", list{"api.z.ai", "open.bigmodel.cn"}, list{"ZAI_API_KEY"}, nil},
		{"minimax", list{"api.minimax.io"}, list{"MINIMAX_API_KEY"}, nil},
		{"ollama", list{"ollama.com"}, list{"OLLAMA_API_KEY"}, list{"OLLAMA_HOST", "OLLAMA_BASE_URL"}},
	}
}

// bedrockHosts spells out each region's area, since a bare wildcard would also
// match an S3 bucket named bedrock-runtime.
func bedrockHosts() []string {
	var hosts []string
	for _, area := range []string{"us", "eu", "ap", "ca", "sa", "me", "af", "il", "mx"} {
		hosts = append(hosts, "bedrock-runtime."+area+"-*.amazonaws.com")
	}
	return hosts
}
