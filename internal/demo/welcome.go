package main

import (
	"cmp"
	"fmt"
	"strings"
)

// welcome prints the addresses, and commands that work from any directory.
func (c config) welcome(upstream string) {
	traffic := fmt.Sprintf(`curl -s -o /dev/null -w '%%{http_code}\n' 'http://%s/hello?n=[1-8]'`, c.EnvoyListen)
	fmt.Printf(`
Weir is running.

  Envoy        http://%s
  Application  %s
  HTTP API     http://%s
  gRPC API     %s
  Data         %s
  Access log   %s

In another terminal, send some traffic:

    export PATH=%s:"$PATH" WEIR_DATA_DIR=%s WEIR_POLICYD=%s
    %s; sleep 1

Write a rule, and read what it would have done to that traffic:

    weirctl rule create hello --route 'GET /hello' --max 5 --window 60s
    weirctl rule report hello

Enforce it for ten minutes, and get 429 past the fifth request:

    weirctl rule enforce hello --for 10m
    %[10]s

Ctrl-C stops everything.
`, c.EnvoyListen, cmp.Or(c.Upstream, upstream+" (a sample; for yours: make run UPSTREAM=localhost:3000)"),
		c.HTTPListen, c.GRPCListen, c.DataDir, c.accessLog(),
		shellQuote(c.BinDir), shellQuote(c.DataDir), shellQuote(c.GRPCListen), traffic)
}

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
