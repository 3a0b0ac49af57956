package authz

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Route is a method, a path template and optionally a host. Build one with ParseRoute.
type Route struct {
	text     string
	method   string   // anyMethod, or upper case.
	host     string   // Empty for any.
	segments []string // Normalised literals; empty for a {name}.
	rest     bool     // The template ends in "**".
}

const (
	anyMethod     = "*"
	maxRouteBytes = 4096
)

// foreignSyntax is how other routers write a variable or a pattern. As a literal it would match nothing.
var foreignSyntax = regexp.MustCompile(`^:|^<[\w:]+>$|\[.*\]|[\^|\\]`)

// ParseRoute reads a route such as "POST /users/{id}/**"; a bare template means any method. host may
// be empty. An error is a *FieldError.
func ParseRoute(route, host string) (Route, error) {
	r, err := parseTemplate(route)
	if err != nil {
		return Route{}, &FieldError{"route", route, err.Error()}
	}
	if host = strings.TrimSpace(host); host != "" {
		r.host = string(appendHost(nil, []byte(host)))
		if r.host == noHost || strings.Contains(host, "/") {
			return Route{}, &FieldError{"host", host, "must be one host name such as api.example.com, or empty for any"}
		}
	}
	return r, nil
}

func parseTemplate(route string) (Route, error) {
	fields := strings.Fields(route)
	if len(fields) == 1 {
		fields = []string{anyMethod, fields[0]}
	}
	switch {
	case len(route) > maxRouteBytes:
		return Route{}, fmt.Errorf("must be at most %d bytes", maxRouteBytes)
	case len(fields) != 2 || !strings.HasPrefix(fields[1], "/"):
		return Route{}, errors.New(`must be a method and a path, such as "POST /auth/login" or "* /api/**"`)
	case !utf8.ValidString(route) || strings.ContainsFunc(fields[1], func(c rune) bool { return !unicode.IsPrint(c) }):
		return Route{}, errors.New("must have no control or invisible characters: percent-encode them")
	case strings.ContainsAny(fields[1], "?#;"):
		return Route{}, errors.New("must have no query, fragment or ;parameters, which matching ignores")
	}
	r := Route{method: strings.ToUpper(fields[0])}
	if r.method == "ANY" || r.method == "ALL" { // As other routers spell it.
		r.method = anyMethod
	}
	if r.method != anyMethod && r.method != string(appendMethod(nil, []byte(r.method))) {
		return Route{}, errors.New("must start with one method such as GET, or * for any")
	}
	parts := strings.FieldsFunc(fields[1], func(c rune) bool { return c == '/' })
	shown, masked := slices.Clone(parts), ""
	for i, part := range parts {
		literal := string(appendSegment(nil, []byte(part)))
		switch {
		case part == restSegment && i == len(parts)-1:
			r.rest = true
		case isVariable(part):
			r.segments = append(r.segments, "")
		case strings.ContainsAny(part, "*{}") || foreignSyntax.MatchString(part):
			return Route{}, fmt.Errorf("has the segment %q: use {name} for one whole segment, or a final ** for any rest", part)
		case literal == "." || literal == "..":
			return Route{}, errors.New("must have no dot segments")
		case sensitive([]byte(literal)):
			shown[i], masked = maskedSegment, part
		default:
			r.segments = append(r.segments, literal)
		}
	}
	r.text = r.method + " /" + strings.Join(shown, "/")
	if masked != "" {
		return Route{}, fmt.Errorf("names %q, which looks like an identifier and is masked before matching: use %q", masked, r.text)
	}
	if len(r.segments) > MaxSegments {
		return Route{}, fmt.Errorf("must have at most %d segments", MaxSegments)
	}
	return r, nil
}

func isVariable(part string) bool {
	return len(part) > 2 && part[0] == '{' && part[len(part)-1] == '}' && !strings.ContainsAny(part[1:len(part)-1], "{}*=:.")
}

// String is the method and template, tidied, with the author's spelling.
func (r Route) String() string { return r.text }

// Host is the host that the route is confined to, or "".
func (r Route) Host() string { return r.host }

// Matcher compiles r alone. Its one index is 0.
func (r Route) Matcher() *Matcher { return NewMatcher([]Route{r}) }
