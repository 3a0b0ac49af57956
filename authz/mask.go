package authz

import "bytes"

// Scores are roughly twice the log2 of the odds that a character is random rather than from a word.
const (
	shortestToken  = 16
	tokenScore     = 18
	switchScore    = 4 // A letter beside a digit.
	separatorScore = 4 // Taken off.
)

var letterScores = [26]int8{
	-3, 1, -1, -1, -4, 1, 1, 1, -2, 7, 3, -1, 0, // a to m
	-2, -2, -1, 7, -3, -3, -3, 0, 2, 3, 5, 2, 7, // n to z
}

// sensitive reports whether a normalised segment looks like an identifier or a secret. It sees
// lower case only: were case a hint, a client could respell a rule's literal to have it masked.
func sensitive(segment []byte) bool {
	if len(segment) > maxSegmentBytes {
		return true
	}
	for more := true; more; {
		var piece []byte
		piece, segment, more = bytes.Cut(segment, []byte("%2f"))
		if len(piece) >= 3 && allDigits(piece) || isEmail(piece) || len(piece) >= shortestToken && holdsToken(piece) {
			return true
		}
	}
	return false
}

func isEmail(segment []byte) bool {
	at := bytes.IndexByte(segment, '@')
	if at < 1 {
		return false
	}
	domain := segment[at+1:]
	dot := bytes.LastIndexByte(domain, '.')
	pixelDensity := dot == 2 && isDigit(domain[0]) && domain[1] == 'x' // logo@2x.png
	return dot > 0 && dot+2 < len(domain) && isLetter(domain[dot+1]) && !pixelDensity
}

func startsWithUUID(s []byte) bool {
	const shape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
	if len(s) < len(shape) {
		return false
	}
	for i, c := range s[:len(shape)] {
		if shape[i] == '-' && c != '-' || shape[i] == 'x' && !isHex(c) {
			return false
		}
	}
	return true
}

// holdsToken looks for a UUID, a JWT, a long run of hex, or a stretch that is far likelier to be
// random base64 than words. The stretch is scored letter by letter, and starts afresh whenever the
// score falls below zero.
func holdsToken(s []byte) bool {
	if bytes.HasPrefix(s, []byte("eyj")) && bytes.Contains(s, []byte(".eyj")) {
		return true
	}
	var score, length, hex, consonants int
	previous := byte('-')
	for i := 0; i < len(s); i++ {
		c := s[i]
		if hex++; !isHex(c) {
			if hex > 8 && startsWithUUID(s[i-8:]) {
				return true
			}
			hex = 0
		}
		if consonants++; !isLetter(c) || isVowel(c) {
			consonants = 0
		}
		switch {
		case isLetter(c):
			score += int(letterScores[c-'a']) + 2*min(max(consonants-2, 0), 2)
		case c == '%':
			i += 2
			fallthrough
		case !isDigit(c):
			score -= separatorScore
		}
		if isDigit(c) && isLetter(previous) || isLetter(c) && isDigit(previous) {
			score += switchScore
		}
		if length, previous = length+1, c; score < 0 {
			score, length = 0, 0
		}
		if hex >= shortestToken || length >= shortestToken/2 && score >= tokenScore {
			return true
		}
	}
	return false
}

func isVowel(c byte) bool {
	return c == 'a' || c == 'e' || c == 'i' || c == 'o' || c == 'u' || c == 'y'
}
