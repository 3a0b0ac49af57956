package accesslog

import "bytes"

// parseCommon reads the common log format and those that extend it: combined, Apache's
// vhost_combined, nginx's "main" and ingress-nginx.
//
//	[vhost] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded" | ...]]
func (e *entry) parseCommon(line []byte) outcome {
	e.format = formatCommon
	open := indexTimeBracket(line)
	if open < 0 {
		return skipUnknown
	}
	when, rest := cut(line[open+1:], ']')
	switch {
	case len(rest) < len(` "`):
		return skipCut
	case hasPrefix(rest, " TCP ") || hasPrefix(rest, " UDP "):
		return skipTCP
	case !hasPrefix(rest, ` "`):
		return skipUnknown
	}
	var ok bool
	if e.time, ok = parseTime(when); !ok {
		return skipTime
	}
	e.setCommonClient(bytes.TrimRight(line[:open], " "))
	rest, result := e.cutRequest(rest[len(` "`):])
	if len(e.forwarded) == 0 {
		e.afterRequest = rest
	}
	return result
}

// indexTimeBracket finds the bracket that opens the time. Others may come first, around an address
// or in a user's name.
func indexTimeBracket(line []byte) int {
	for at := 0; ; at++ {
		i := bytes.IndexByte(line[at:], '[')
		if i < 0 {
			return -1
		}
		at += i
		if text := line[at+1:]; len(text) > 6 && text[2] == '/' && text[6] == '/' || startsWithDate(text) {
			return at
		}
	}
}

// setCommonClient reads what comes before the time. Usually that is three words. If not, the client
// is the word before the ident's dash: a user's name may hold spaces, and a virtual host, a list of
// forwarded addresses or a log shipper's prefix may come first.
func (e *entry) setCommonClient(head []byte) {
	first, rest := cut(head, ' ')
	ident := bytes.Index(head, []byte(" - "))
	if ident < 0 || ident == len(first) || bytes.Count(rest, []byte(" ")) == 1 {
		e.peer = present(first)
		return
	}
	before, client := cutLast(head[:ident], ' ')
	switch {
	case bytes.HasSuffix(before, []byte(",")):
		e.forwarded = head[:ident]
	case len(before) == len(first) && !bytes.HasSuffix(before, []byte(":")):
		e.host, e.peer = present(before), present(client)
	default:
		e.peer = present(client)
	}
}

// forwardedFor is the x-forwarded-for header. nginx's "main" format has it as a third quoted field
// after the request, which is only searched for when it matters.
func (e *entry) forwardedFor() []byte {
	if e.afterRequest == nil {
		return e.forwarded
	}
	var field []byte
	_, rest := cut(e.afterRequest, '"')
	for range 3 {
		field, rest, _ = cutQuoted(rest)
		rest, _ = bytes.CutPrefix(rest, []byte(` "`))
	}
	return present(field)
}
