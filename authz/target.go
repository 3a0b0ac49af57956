package authz

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"
)

// Target is what a request asked for, in the one form that is both matched and recorded:
// "METHOD host /masked/path". The host is "-" if unknown. A path that held %2F is followed by a
// space and its second reading. A target is printable ASCII, and at most MaxTargetBytes long.
type Target string

// MaxTargetBytes bounds a Target, however long the request was.
const MaxTargetBytes = maxMethodBytes + maxHostBytes + 2*(MaxSegments+1)*(maxSegmentBytes+1) + 3

const (
	maxMethodBytes = 20
	maxHostBytes   = 253
	noHost         = "-"
	otherMethod    = "OTHER"
)

// AppendTarget appends the Target of a request to dst. It accepts any bytes, and allocates only to
// grow dst or to fold the case of a non-ASCII path.
func AppendTarget(dst, method, host, path []byte) []byte {
	dst = append(appendMethod(dst, method), ' ')
	dst = append(appendHost(dst, host), ' ')
	for _, end := range [...]byte{'?', '#'} {
		if i := bytes.IndexByte(path, end); i >= 0 {
			path = path[:i]
		}
	}
	dst = appendPath(dst, path, false)
	if hasEncodedSlash(path) {
		dst = appendPath(append(dst, ' '), path, true)
	}
	return dst
}

// NewTarget is AppendTarget for strings.
func NewTarget(method, host, path string) Target {
	return Target(AppendTarget(nil, []byte(method), []byte(host), []byte(path)))
}

// ParseTarget reads "METHOD host /path" from outside. A Target comes back unchanged; a raw path is
// normalised and masked.
func ParseTarget(text string) (Target, error) {
	parts := strings.Split(text, " ")
	if len(parts) != 3 && len(parts) != 4 {
		return "", fmt.Errorf("%.80q is not of the form \"METHOD host /path\"", text)
	}
	target := NewTarget(parts[0], parts[1], parts[2])
	if len(parts) == 3 {
		return target, nil
	}
	method, host, first, _ := splitTarget(target)
	_, _, second, _ := splitTarget(NewTarget(parts[0], parts[1], parts[3]))
	return method + " " + host + " " + first + " " + second, nil
}

// Method is the request's method, in upper case.
func (t Target) Method() string {
	method, _, _, _ := splitTarget(t)
	return string(method)
}

// Host is the request's host without its port, or "" if unknown.
func (t Target) Host() string {
	if _, host, _, _ := splitTarget(t); host != noHost {
		return string(host)
	}
	return ""
}

// Path is the normalised, masked path, percent-encoded.
func (t Target) Path() string {
	_, _, path, _ := splitTarget(t)
	return string(path)
}

// DisplayPath is Path for people: printable characters are decoded. It is a stranger's text, to be
// escaped wherever it is shown.
func (t Target) DisplayPath() string {
	segments := strings.Split(t.Path(), "/")
	for i, segment := range segments {
		plain, err := url.PathUnescape(segment)
		if err == nil && utf8.ValidString(plain) && !strings.ContainsFunc(plain, hidden) {
			segments[i] = plain
		}
	}
	return strings.Join(segments, "/")
}

// Route is the narrowest route that matches t, in the form that ParseRoute accepts.
func (t Target) Route() string {
	return t.Method() + " " + strings.ReplaceAll(t.Path(), "/:", "/%3a")
}

type text interface{ ~string | ~[]byte }

func splitTarget[T text](target T) (method, host, path, secondPath T) {
	method, target = cutByte(target, ' ')
	host, target = cutByte(target, ' ')
	path, secondPath = cutByte(target, ' ')
	return method, host, path, secondPath
}

func cutByte[T text](s T, sep byte) (before, after T) {
	for i := range len(s) {
		if s[i] == sep {
			return s[:i], s[i+1:]
		}
	}
	return s, s[len(s):]
}

func appendMethod(dst, method []byte) []byte {
	start := len(dst)
	if len(method) == 0 || len(method) > maxMethodBytes {
		return append(dst, otherMethod...)
	}
	for _, c := range method {
		switch c = lower(c); {
		case isLetter(c):
			dst = append(dst, c-'a'+'A')
		case c == '-' && len(dst) > start:
			dst = append(dst, c)
		default:
			return append(dst[:start], otherMethod...)
		}
	}
	return dst
}

func appendHost(dst, host []byte) []byte {
	if end := bytes.IndexByte(host, ']'); end >= 0 && host[0] == '[' {
		host = host[:end+1]
	} else {
		host, _ = cutByte(host, ':')
	}
	host = bytes.TrimRight(host, ".")
	start := len(dst)
	if len(host) == 0 || len(host) > maxHostBytes {
		return append(dst, noHost...)
	}
	for _, c := range host {
		c = lower(c)
		if !isLetter(c) && !isDigit(c) && strings.IndexByte(".-_:[]", c) < 0 {
			return append(dst[:start], noHost...)
		}
		dst = append(dst, c)
	}
	return dst
}
