package authz

import (
	"bytes"
	"net/url"
	"unicode"
	"unicode/utf8"
)

// MaxSegments is the depth to which paths are kept, and the most segments that a route may have.
// Anything deeper is recorded as a final "**".
const MaxSegments = 24

const (
	// maxSegmentBytes is the longest segment that is kept, percent-encoded; a longer one is masked.
	maxSegmentBytes = 160
	maskedSegment   = "{id}"
	restSegment     = "**"
	hexDigits       = "0123456789abcdef"
)

// plainByte maps each byte that stands for itself in a normal path to its lower case, and others to 0.
var plainByte = func() (table [256]byte) {
	for _, c := range []byte("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~!$&'()+,=:@") {
		table[c] = lower(c)
	}
	return table
}()

// appendPath appends the normal form of a path that has no query. splitEncoded picks the reading
// in which %2F separates segments.
func appendPath(dst, path []byte, splitEncoded bool) []byte {
	root, depth := len(dst), 0
	for len(path) > 0 {
		var segment []byte
		segment, path = cutSegment(path, splitEncoded)
		if len(segment) == 0 {
			continue
		}
		start := len(dst)
		dst = appendSegment(append(dst, '/'), segment)
		switch name := dst[start+1:]; {
		case len(name) == 0 || string(name) == ".":
			dst = dst[:start]
		case string(name) == "..":
			dst = dst[:start]
			if depth > 0 && depth <= MaxSegments+1 {
				dst = dst[:bytes.LastIndexByte(dst, '/')]
			}
			depth = max(depth-1, 0)
		default:
			depth++
			switch {
			case depth > MaxSegments+1:
				dst = dst[:start]
			case depth > MaxSegments:
				dst = append(dst[:start+1], restSegment...)
			case sensitive(name):
				dst = append(dst[:start+1], maskedSegment...)
			}
		}
	}
	if len(dst) == root {
		dst = append(dst, '/')
	}
	return dst
}

func cutSegment(path []byte, splitEncoded bool) (segment, rest []byte) {
	for i, c := range path {
		if c == '/' {
			return path[:i], path[i+1:]
		}
		if c == '%' && splitEncoded && isEncodedSlash(path[i:]) {
			return path[:i], path[i+3:]
		}
	}
	return path, nil
}

// appendSegment appends a segment in lower case, without its ;parameters, and with exactly the
// bytes that need it percent-encoded.
func appendSegment(dst, segment []byte) []byte {
	if string(segment) == maskedSegment {
		return append(dst, segment...)
	}
	start, ascii := len(dst), true
	for i := 0; i < len(segment) && segment[i] != ';' && len(dst)-start <= maxSegmentBytes*3; i++ {
		c := segment[i]
		if c == '%' && i+2 < len(segment) && isHex(lower(segment[i+1])) && isHex(lower(segment[i+2])) {
			c = unhex(segment[i+1])<<4 | unhex(segment[i+2])
			i += 2
		}
		ascii = ascii && c < utf8.RuneSelf
		dst = appendPathByte(dst, c)
	}
	if ascii {
		return dst
	}
	plain, _ := url.PathUnescape(string(dst[start:])) // Well-formed: it was encoded just above.
	if !utf8.ValidString(plain) {
		return dst
	}
	dst = dst[:start]
	for _, c := range bytes.ToLower([]byte(plain)) {
		dst = appendPathByte(dst, c)
	}
	return dst
}

func appendPathByte(dst []byte, c byte) []byte {
	if plain := plainByte[c]; plain != 0 {
		return append(dst, plain)
	}
	return append(dst, '%', hexDigits[c>>4], hexDigits[c&15])
}

func hasEncodedSlash(path []byte) bool {
	for {
		i := bytes.IndexByte(path, '%')
		if i < 0 {
			return false
		}
		if isEncodedSlash(path[i:]) {
			return true
		}
		path = path[i+1:]
	}
}

func isEncodedSlash(s []byte) bool {
	return len(s) >= 3 && s[0] == '%' && s[1] == '2' && lower(s[2]) == 'f'
}

// hidden reports whether showing r decoded would hide or change what a path says.
func hidden(r rune) bool { return r == '/' || r == '%' || !unicode.IsPrint(r) }

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func unhex(c byte) byte {
	if isDigit(c) {
		return c - '0'
	}
	return lower(c) - 'a' + 10
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c && c <= 'z' }
func isHex(c byte) bool    { return isDigit(c) || 'a' <= c && c <= 'f' }

func allDigits(s []byte) bool {
	for _, c := range s {
		if !isDigit(c) {
			return false
		}
	}
	return len(s) > 0
}
