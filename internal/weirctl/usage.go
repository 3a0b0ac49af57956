package weirctl

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// helpIfMeant turns "weirctl", "weirctl rule" and "weirctl help rule get" into requests for help, and
// "weirctl version" into --version.
func helpIfMeant(root *kong.Node, args []string) []string {
	switch {
	case len(args) > 0 && args[0] == "help":
		return slices.Concat(args[1:], []string{"--help"})
	case slices.Equal(args, []string{"version"}):
		return []string{"--version"}
	case len(args) == 0,
		len(args) == 1 && slices.ContainsFunc(root.Children, func(n *kong.Node) bool { return n.Name == args[0] && !n.Leaf() }):
		return slices.Concat(args, []string{"--help"})
	}
	return args
}

var (
	bareFlag = regexp.MustCompile(`^--[a-z][a-z-]*$`)
	negative = regexp.MustCompile(`^-\d`)
)

// joinNegatives makes "--max -5" a value, to be refused with the allowed range. Letting every value
// start with a dash would let "--reason --dry-run" swallow a flag.
func joinNegatives(args []string) []string {
	var joined []string
	for i, arg := range args {
		if i > 0 && bareFlag.MatchString(args[i-1]) && negative.MatchString(arg) {
			joined[len(joined)-1] += "=" + arg
		} else {
			joined = append(joined, arg)
		}
	}
	return joined
}

// splitRoute reports whether a route seems to have been typed without quotes.
func splitRoute(args []string) bool {
	i := slices.Index(args, "--route")
	return i >= 0 && i+2 < len(args) && !strings.Contains(args[i+1], "/") && !strings.HasPrefix(args[i+2], "-")
}

// flagArgs gives a flag and its value as the parser will read them back.
func flagArgs(name, value string) []string {
	if strings.HasPrefix(value, "-") {
		return []string{"--" + name + "=" + value}
	}
	return []string{"--" + name, value}
}

// printHelp lists the connection flags on the first page only, so that they do not bury a
// command's own.
func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	if ctx.Selected() == nil {
		return kong.DefaultHelpPrinter(options, ctx)
	}
	for _, flag := range ctx.Model.Flags {
		flag.Hidden = flag.Name != "json" && flag.Name != "help"
	}
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
		return err
	}
	_, err := fmt.Fprintln(ctx.Stdout, "\n"+`For --policyd, the token and TLS, see "weirctl --help".`)
	return err
}
