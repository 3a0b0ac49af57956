package authz

import "bytes"

// sensitive reports whether a normalised segment looks like an identifier or a secret. It sees
// lower case only: were case a hint, a client could respell a rule's literal to have it masked.
func sensitive(segment []byte) bool {
	if len(segment) > maxSegmentBytes {
		return true
	}
	if len(segment) >= 3 && allDigits(segment) || isEmail(segment) {
		return true
	}
	if len(segment) < 16 {
		return false
	}
	for i := 0; i < len(segment); i++ {
		if segment[i] == '%' {
			i += 2
			continue
		}
		start := i
		for i < len(segment) && (isLetter(segment[i]) || isDigit(segment[i])) {
			i++
		}
		if looksRandom(segment[start:i]) || i-start >= 8 && startsWithUUID(segment[i-8:]) {
			return true
		}
		if i < len(segment) && segment[i] == '%' {
			i += 2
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

// looksRandom judges a run of letters and digits. Words run together have vowels, and digits in
// one or two places; a token is all hex, switches often between letters and digits, or cannot be
// pronounced.
func looksRandom(run []byte) bool {
	if len(run) < 12 {
		return false
	}
	var hex, switches, vowels, consonants, longestConsonants int
	for i, c := range run {
		if isHex(c) {
			hex++
		}
		if i > 0 && isDigit(c) != isDigit(run[i-1]) {
			switches++
		}
		switch {
		case isDigit(c):
			consonants = 0
		case c == 'a' || c == 'e' || c == 'i' || c == 'o' || c == 'u' || c == 'y':
			vowels, consonants = vowels+1, 0
		default:
			consonants++
			longestConsonants = max(longestConsonants, consonants)
		}
	}
	if switches >= 4 {
		return true
	}
	unpronounceable := longestConsonants >= 7 || vowels*5 <= len(run) || switches >= 3 && vowels*10 <= len(run)*3
	return len(run) >= 16 && (hex == len(run) || unpronounceable)
}
