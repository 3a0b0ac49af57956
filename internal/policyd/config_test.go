package policyd

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/weir/internal/dataplane"
)

func TestCredentialsLeaveTheMachineOnlyEncrypted(t *testing.T) {
	for fix, change := range map[string]func(*Config){
		"0.0.0.0:8181 in plaintext: pass --tls-cert": func(c *Config) { c.GRPCListen = "0.0.0.0:8181" },
		":8180 in plaintext: pass --tls-cert":        func(c *Config) { c.HTTPListen = ":8180" },
		"sslmode=verify-full":                        func(c *Config) { c.Database.URL = "postgres://weir:secret@db.invalid/weir" },
		"use https://":                               func(c *Config) { c.NotifyURL = "http://chat.invalid/secret" },
	} {
		config := Config{GRPCListen: "127.0.0.1:8181", HTTPListen: "localhost:8180"}
		require.NoError(t, config.checkPlaintext())
		change(&config)
		err := config.checkPlaintext()
		require.ErrorContains(t, err, fix)
		require.NotContains(t, err.Error(), "secret")
		config.Mesh.MeshEncrypted = true
		require.NoError(t, config.checkPlaintext())
	}
}

func TestShortSecretsServeOnLoopbackOnly(t *testing.T) {
	config := Config{GRPCListen: "127.0.0.1:8181", HTTPListen: "127.0.0.1:8180", AdminToken: "admin", APIKey: "fifteen-letters\n"}
	config.Mesh.MeshEncrypted = true
	require.NoError(t, config.check())
	config.HTTPListen = ":8180"
	require.ErrorContains(t, config.check(), "WEIR_ADMIN_TOKEN has 5 characters, and needs 16")
	config.AdminToken = ""
	require.ErrorContains(t, config.check(), "WEIR_API_KEY has 15 characters")
	config.APIKey = "sixteen--letters"
	require.NoError(t, config.check())
}

func TestLongFlagsAreRefused(t *testing.T) {
	config := Config{GRPCListen: "127.0.0.1:8181", HTTPListen: "127.0.0.1:8180", PanelBanner: strings.Repeat("é", 1001)}
	require.EqualError(t, config.check(), `length of --panel-banner "1001" must be from 0 to 1000`)
	checks := dataplane.Config{ClientIPHeader: "x-real-ip", MemoryBudget: 256 << 20, TrustedProxies: slices.Repeat([]string{"10.0.0.1"}, 4097)}
	require.EqualError(t, checks.Validate(), `number of --trusted-proxies "4097" must be from 0 to 4096`)
}
