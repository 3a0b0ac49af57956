package weirctl

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w./:,@+-][\w./:,@+=-]*$`)

// command gives a weirctl command line that is safe to paste into a shell.
func command(args ...string) string {
	line := "weirctl"
	for _, arg := range args {
		if !plainWord.MatchString(arg) {
			arg = "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(arg) + "'"
		}
		line += " " + arg
	}
	return line
}
