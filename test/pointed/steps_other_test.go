//go:build !linux

package pointed_test

import "github.com/rontye/rontye/internal/testnet"

func helpers() testnet.Helpers { return nil }
