package files

import "github.com/rontye/rontye/internal/agents"

// place is shorthand for the tables below. Its text is a path in the home
// folder, or starts with an XDG folder's variable. A trailing * takes every name
// that starts so.
type place struct {
	name      string // for the rule
	paths     []string
	variables []string // each names one more such path
}

// credentials are hidden whole. Files that also hold settings are not listed:
// they read as stand-ins.
func credentials() []place {
	type list = []string
	return []place{
		{"ssh", list{".ssh"}, nil},
		{"gpg", list{".gnupg"}, list{"GNUPGHOME"}},
		{"aws", list{".aws"}, list{"AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"}},
		{"gcloud", list{"$CONFIG/gcloud", ".boto", ".gsutil"}, list{"CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"}},
		{"azure", list{".azure", ".IdentityService"}, list{"AZURE_CONFIG_DIR"}},
		{"cloud", list{
			".oci", ".aliyun", ".bluemix", ".s3cfg", ".mc", ".fly", ".cloudflared", ".wrangler/config", ".databrickscfg",
			".pulumi/credentials.json", ".snowflake", ".supabase/access-token", ".railway/config.json", ".sentryclirc",
			"$CONFIG/doctl", "$CONFIG/hcloud", "$CONFIG/linode-cli", "$CONFIG/scw", "$CONFIG/openstack", "$CONFIG/rclone",
			"$CONFIG/netlify", "$CONFIG/.wrangler/config", "$CONFIG/configstore/firebase-tools.json", "$CONFIG/stripe",
			"$DATA/com.vercel.cli",
		}, list{"RCLONE_CONFIG"}},
		{"kubernetes", list{".kube", ".minikube", ".talos", "$CONFIG/helm/registry", "$CONFIG/helm/repositories.yaml", "$CONFIG/argocd"}, list{"KUBECONFIG"}},
		{"docker", list{".docker", ".dockercfg", "$CONFIG/containers/auth.json"}, list{"DOCKER_CONFIG", "DOCKER_CERT_PATH", "REGISTRY_AUTH_FILE"}},
		{"gh", list{"$CONFIG/gh/hosts.yml", "$CONFIG/hub", "$CONFIG/glab-cli", "$CONFIG/github-copilot"}, list{"GH_CONFIG_DIR/hosts.yml", "GLAB_CONFIG_DIR"}},
		{"git", list{".git-credentials*", "$CONFIG/git/credentials*", ".git-credential-cache", "$CACHE/git/credential", ".gcm/store"}, nil},
		{"netrc", list{".netrc*", "_netrc", ".authinfo*"}, list{"NETRC"}},
		{"package tokens", list{
			".cargo/credentials*", ".gem/credentials*", "$DATA/gem/credentials*", "$CONFIG/pypoetry/auth.toml", "$DATA/uv/credentials",
			".m2/settings-security.xml", "$CONFIG/dart/pub-credentials.json", ".pub-cache/credentials.json", ".hex/hex.config",
			".sbt/.credentials", ".ivy2/.credentials", "$CACHE/huggingface/token*", "$CACHE/huggingface/stored_tokens", ".kaggle",
		}, list{"CARGO_HOME/credentials*", "HF_HOME/token*", "HF_HOME/stored_tokens", "HF_TOKEN_PATH"}},
		{"databases", list{".pgpass*", ".pg_service.conf", ".postgresql", ".my.cnf*", ".mylogin.cnf", ".dbt/profiles.yml", ".mongodb"}, list{"PGPASSFILE", "PGSERVICEFILE"}},
		{"terraform", list{".terraformrc", ".terraform.d/credentials*", ".tofurc"}, list{"TF_CLI_CONFIG_FILE"}},
		{"vault", list{".vault-token*", "$CONFIG/sops/age", ".vault_pass*"}, list{"SOPS_AGE_KEY_FILE", "ANSIBLE_VAULT_PASSWORD_FILE"}},
		{"keyrings", list{"$DATA/keyrings", "$DATA/kwalletd", "$DATA/python_keyring", ".gnome2/keyrings", ".pki/nssdb/key4.db"}, nil},
		{"password stores", list{
			".password-store", ".passage", "$DATA/gopass", "$CONFIG/op", ".op", "$CONFIG/1Password", ".1password",
			"$CONFIG/Bitwarden*", "$DATA/rbw", "$CONFIG/keepassxc", ".lpass", "$DATA/lpass",
		}, list{"PASSWORD_STORE_DIR"}},
		{browsers, list{
			".mozilla", "$CONFIG/mozilla", ".thunderbird", ".librewolf", ".zen", "$CONFIG/google-chrome*", "$CONFIG/chromium", "$CONFIG/BraveSoftware",
			"$CONFIG/microsoft-edge*", "$CONFIG/vivaldi", "$CONFIG/opera", "$CACHE/mozilla", "$CACHE/google-chrome*", "$CACHE/chromium",
			"$CACHE/BraveSoftware", "snap/firefox", "snap/chromium", ".var/app",
		}, nil},
		{"histories", list{
			".bash_history*", ".zsh_history*", ".zhistory", ".histfile", ".sh_history", ".history", ".ash_history", "$DATA/fish/fish_history*",
			"$STATE/zsh/history", "$STATE/bash/history", "$DATA/atuin", "$CONFIG/nushell/history*", ".python_history", ".node_repl_history",
			".irb_history", ".psql_history", ".mysql_history", ".sqlite_history", ".rediscli_history", ".dbshell", ".viminfo",
		}, list{"HISTFILE", "ZDOTDIR/.zsh_history*"}},
	}
}

// browsers' folders are too large to search for links.
const browsers = "browser profiles"

// caches are what builds and package managers write outside the project.
func caches() place {
	return place{"caches", []string{
		"$CACHE", ".npm", ".node-gyp", ".pnpm-store", "$DATA/pnpm/store", "$STATE/pnpm", ".yarn/berry", ".bun/install/cache",
		"go/pkg", "$CONFIG/go/telemetry", ".cargo/registry", ".cargo/git", ".cargo/.package-cache*", ".cargo/.global-cache*",
		".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/daemon", ".gradle/native", ".gradle/notifications",
		".gradle/workers", ".gradle/.tmp", ".ivy2/cache", ".nuget/packages", ".gem/specs", ".bundle/cache", ".pub-cache/hosted",
		".hex/packages", ".conda/pkgs", ".composer/cache", ".ccache",
	}, []string{
		"GOCACHE", "GOMODCACHE", "GOPATH/pkg", "CARGO_HOME/registry", "CARGO_HOME/git", "CARGO_HOME/.package-cache*", "CARGO_HOME/.global-cache*",
		"npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "PIP_CACHE_DIR", "UV_CACHE_DIR", "DENO_DIR", "CCACHE_DIR", "GRADLE_USER_HOME/caches",
	}}
}

// startup is what shells and the desktop run later. Most of it is read-only
// anyway, until the home folder is made writable.
func startup() place {
	return place{"shell start-up", []string{
		".bashrc", ".bashrc.d", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile", ".inputrc",
		".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".oh-my-zsh", ".kshrc", ".cshrc", ".tcshrc", ".login",
		".xprofile", ".xinitrc", ".xsessionrc", ".pam_environment", ".tmux.conf",
		"$CONFIG/fish", "$CONFIG/nushell", "$CONFIG/zsh", "$CONFIG/autostart", "$CONFIG/systemd", "$CONFIG/environment.d", "$CONFIG/direnv",
		"$DATA/direnv", "$DATA/bash-completion", "$DATA/systemd",
		"$CACHE/p10k-*", "$CACHE/gitstatus", "$CACHE/oh-my-zsh", "$CACHE/zsh", "$CACHE/fish", "$CACHE/antidote", "$CACHE/nvim",
	}, []string{"ZDOTDIR/.z*", "BASH_ENV", "ENV"}}
}

// tools stay readable when the whole home folder is hidden.
func tools() place {
	return place{"tools", []string{
		".gitconfig", "$CONFIG/git", ".npmrc", ".nvm", ".volta", ".bun", ".deno", ".pyenv", ".rbenv", ".asdf", ".sdkman", ".rustup", ".cargo",
		".npm-global", ".local/bin", ".local/lib", "$DATA/claude", "$DATA/mise", "$DATA/fnm", "$DATA/pnpm", "$DATA/uv", "$CONFIG/go",
	}, nil}
}

func gitConfigs() place {
	return place{"git config", []string{".gitconfig", "$CONFIG/git/config"}, []string{"GIT_CONFIG_GLOBAL"}}
}

// xdg gives the folders that a place's first segment can stand for.
func xdg(segment string) (agents.Path, bool) {
	switch segment {
	case "$CONFIG":
		return agents.Path{Var: "XDG_CONFIG_HOME", Default: ".config"}, true
	case "$CACHE":
		return agents.Path{Var: "XDG_CACHE_HOME", Default: ".cache"}, true
	case "$DATA":
		return agents.Path{Var: "XDG_DATA_HOME", Default: ".local/share"}, true
	case "$STATE":
		return agents.Path{Var: "XDG_STATE_HOME", Default: ".local/state"}, true
	}
	return agents.Path{}, false
}
