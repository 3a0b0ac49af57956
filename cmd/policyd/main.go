// Command policyd is Weir's control plane: rules, evidence, history and the API.
package main

import (
	"context"

	"example.com/weir/internal/cli"
	"example.com/weir/internal/policyd"
)

func main() {
	var flags struct {
		policyd.Config
		cli.Logging
		cli.VersionFlag
	}
	cli.Parse("policyd", "Keeps Weir's rules and traffic history, and serves the API.", &flags)
	cli.Serve(flags.Logging, func(ctx context.Context) error { return policyd.Run(ctx, flags.Config) })
}
