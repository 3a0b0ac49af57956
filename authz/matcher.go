package authz

import (
	"slices"
	"strings"
)

// Matcher finds the routes that match a target, in time that depends on the path and not on the
// number of routes. It is immutable, and safe for concurrent use.
//
// With thousands of routes the cost is cache misses, so nodes share one array, a route's nodes are
// neighbours, and equal texts are one string.
type Matcher struct {
	nodes []node // The root is first.
	ends  []end  // By index of route.
}

type node struct {
	// Most nodes have one literal child, which needs no map.
	literal  string
	first    *node
	others   map[string]*node
	variable *node
	// The routes that end here, without and with "**", as lists through end.next.
	exact, rest link
}

// link is the index of a route, plus one; 0 ends a list.
type link int32

// end is what a route asks of a request besides its path.
type end struct {
	method, host string
	next         link
}

// NewMatcher compiles routes. Matches are reported as indexes into them.
func NewMatcher(routes []Route) *Matcher {
	segments, texts := 0, map[string]string{}
	for i := range routes {
		segments += len(routes[i].segments)
	}
	shared := func(text string) string {
		if _, known := texts[text]; !known {
			texts[text] = strings.Clone(text)
		}
		return texts[text]
	}
	m := &Matcher{nodes: make([]node, 1, 1+segments), ends: make([]end, len(routes))}
	for i, route := range routes {
		n := &m.nodes[0]
		for _, segment := range route.segments {
			n = m.child(n, shared(segment))
		}
		list := &n.exact
		if route.rest {
			list = &n.rest
		}
		m.ends[i], *list = end{shared(route.method), shared(route.host), *list}, link(i+1)
	}
	return m
}

func (m *Matcher) child(n *node, segment string) *node {
	if existing := follow(n, segment); existing != nil {
		return existing
	}
	m.nodes = append(m.nodes, node{}) // Within its capacity, so no node moves.
	added := &m.nodes[len(m.nodes)-1]
	switch {
	case segment == "":
		n.variable = added
	case n.first == nil:
		n.literal, n.first = segment, added
	case n.others == nil:
		n.others = map[string]*node{segment: added}
	default:
		n.others[segment] = added
	}
	return added
}

// follow finds the child for a literal, or for a variable if segment is empty.
func follow[T text](n *node, segment T) *node {
	switch {
	case len(segment) == 0:
		return n.variable
	case n.literal == string(segment):
		return n.first
	}
	return n.others[string(segment)]
}

// Match overwrites scratch with the indexes of the routes that match a Target's bytes, in rising
// order, and returns it.
func (m *Matcher) Match(scratch []int32, target []byte) []int32 {
	method, host, path, secondPath := splitTarget(target)
	found := scratch[:0]
	for _, reading := range [...][]byte{path, secondPath} {
		if len(reading) > 0 {
			found = m.collect(found, &m.nodes[0], reading[1:])
		}
	}
	found = slices.DeleteFunc(found, func(i int32) bool { return !m.ends[i].admits(method, host) })
	slices.Sort(found)
	return slices.Compact(found)
}

// Matches reports whether any route matches target.
func (m *Matcher) Matches(target Target) bool {
	var scratch [8]int32
	return len(m.Match(scratch[:], []byte(target))) > 0
}

func (m *Matcher) collect(found []int32, n *node, path []byte) []int32 {
	found = m.appendList(found, n.rest)
	if len(path) == 0 {
		return m.appendList(found, n.exact)
	}
	segment, path := cutByte(path, '/')
	if next := follow(n, segment); next != nil {
		found = m.collect(found, next, path)
	}
	if n.variable != nil {
		found = m.collect(found, n.variable, path)
	}
	return found
}

func (m *Matcher) appendList(found []int32, l link) []int32 {
	for ; l != 0; l = m.ends[l-1].next {
		found = append(found, int32(l-1))
	}
	return found
}

func (e *end) admits(method, host []byte) bool {
	return (e.host == "" || e.host == string(host)) &&
		(e.method == anyMethod || e.method == string(method) || e.method == "GET" && string(method) == "HEAD")
}
