package weirctl

import (
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// session is what a command runs with.
type session struct {
	*globalFlags
	parsed *kong.Context
	in     io.Reader
	out    *printer // Results.
	log    *printer // Notes, progress and errors.

	conn      *grpc.ClientConn // Nil until the first call.
	tokenFrom string           // Where the token came from; empty if there is none.
}

// show prints an answer: as JSON if that was asked for, and otherwise through forPeople.
func (s *session) show(answer proto.Message, forPeople func(*printer)) error {
	if s.JSON {
		return s.out.message(answer)
	}
	forPeople(s.out)
	return nil
}

// typed reports whether a flag was on the command line.
func (s *session) typed(name string) bool {
	return slices.ContainsFunc(s.parsed.Path, func(p *kong.Path) bool { return p.Flag != nil && !p.Resolved && p.Flag.Name == name })
}

// typedArg gives a flag again if it was on the command line.
func (s *session) typedArg(flag *kong.Flag) []string {
	if !s.typed(flag.Name) {
		return nil
	}
	switch value := reflect.Indirect(flag.Target).Interface().(type) {
	case bool:
		return []string{strings.TrimSuffix(fmt.Sprintf("--%s=%t", flag.Name, value), "=true")}
	case []string:
		return flagArgs(flag.Name, strings.Join(value, ","))
	default:
		return flagArgs(flag.Name, fmt.Sprint(value))
	}
}

// command gives a command line that reaches the same server as this one. It never holds the token.
func (s *session) command(args ...string) string {
	for _, flag := range s.parsed.Model.Flags {
		if flag.Group != nil && flag.Name != "admin-token" {
			args = append(args, s.typedArg(flag)...)
		}
	}
	return command(args...)
}

// repeatWith gives this command again, with a new value for one flag. It suits commands that have
// no arguments.
func (s *session) repeatWith(name, value string) string {
	args := strings.Fields(s.parsed.Command())
	for _, flag := range s.parsed.Selected().Flags {
		if flag.Name != name {
			args = append(args, s.typedArg(flag)...)
		}
	}
	return s.command(append(args, flagArgs(name, value)...)...)
}
