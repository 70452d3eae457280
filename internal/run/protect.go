package run

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/judge"
	"github.com/rontye/rontye/internal/keyfile"
	"github.com/rontye/rontye/internal/seal"
	"github.com/rontye/rontye/internal/standin"
)

// judgeDrain is how long the end of a run waits for verdicts that are queued.
const judgeDrain = 2 * time.Second

// newVault returns the run's secrets, and what the run holds in their place.
func newVault(cfg *config.Config, host environ) (*secrets.Vault, *standin.Run, error) {
	key, err := vaultKey(cfg.Home)
	if err != nil {
		return nil, nil, fmt.Errorf("keep the key of the mask tokens: %w", err)
	}
	vault := secrets.New(key)
	return vault, standin.New(vault, standin.Options{
		Environ: host, Env: AgentEnv(cfg, host.get), Bind: cfg.Bind, Upstreams: cfg.Upstream,
	}), nil
}

// vaultKey is the same in every run, so that a resumed conversation finds the
// tokens that its signed thinking and its prompt cache hold.
func vaultKey(home string) ([]byte, error) {
	return keyfile.Load(filepath.Join(home, "mask.key"))
}

// judgeConfig refuses a run whose judge is to enforce and cannot give verdicts.
func judgeConfig(cfg *config.Config, host environ) (judge.Config, error) {
	c, err := judge.FromEnv(judge.Mode(cfg.Judge), host.get)
	if cfg.Judge != string(judge.Enforce) {
		return c, err
	}
	if err == nil {
		j := judge.New(c, nil)
		defer j.Close(0)
		err = j.Health(context.Background())
	}
	if err != nil {
		return c, seal.UnavailableError{Cause: err}
	}
	return c, nil
}

// watchLogins makes known what the agents save in their credential files during
// the run. In the second before it does, a new token counts as an issued one.
func watchLogins(standIns *standin.Run) (stop func()) {
	done, tick := make(chan struct{}), time.NewTicker(time.Second)
	go func() {
		defer tick.Stop()
		seen := map[string]time.Time{}
		for {
			select {
			case <-done:
				return
			case <-tick.C:
			}
			for _, path := range standIns.LoginPaths() {
				if info, err := os.Stat(path); err == nil && !info.ModTime().Equal(seen[path]) {
					seen[path] = info.ModTime()
					standIns.Reload(path)
				}
			}
		}
	}()
	return func() { close(done) }
}
