// Command weirctl manages Weir's rules and keys, and replays access logs without a server.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"example.com/weir/internal/weirctl"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills the process.
	os.Exit(weirctl.Main(ctx, os.Args[1:], weirctl.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
