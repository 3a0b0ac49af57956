package authz

import "slices"

// Matcher finds the routes that match a target, in time that depends on the path and not on the
// number of routes. It is immutable, and safe for concurrent use.
type Matcher struct {
	routes []Route
	root   node
}

type node struct {
	// Most nodes have one literal child, which needs no map.
	literal  string
	first    *node
	others   map[string]*node
	variable *node
	exact    []int32 // Routes that end here.
	rest     []int32 // Routes that end here with "**".
}

// NewMatcher compiles routes. Matches are reported as indexes into them.
func NewMatcher(routes []Route) *Matcher {
	m := &Matcher{routes: routes}
	for i, route := range routes {
		n := &m.root
		for _, segment := range route.segments {
			n = n.child(segment)
		}
		if route.rest {
			n.rest = append(n.rest, int32(i))
		} else {
			n.exact = append(n.exact, int32(i))
		}
	}
	return m
}

func (n *node) child(segment string) *node {
	if segment == "" {
		if n.variable == nil {
			n.variable = &node{}
		}
		return n.variable
	}
	if n.first == nil {
		n.literal, n.first = segment, &node{}
	}
	if n.literal == segment {
		return n.first
	}
	if n.others == nil {
		n.others = map[string]*node{}
	}
	if n.others[segment] == nil {
		n.others[segment] = &node{}
	}
	return n.others[segment]
}

// Match overwrites scratch with the indexes of the routes that match a Target's bytes, in rising
// order, and returns it.
func (m *Matcher) Match(scratch []int32, target []byte) []int32 {
	method, host, path, secondPath := splitTarget(target)
	found := scratch[:0]
	for _, reading := range [...][]byte{path, secondPath} {
		if len(reading) > 0 {
			found = m.root.collect(found, reading[1:])
		}
	}
	found = slices.DeleteFunc(found, func(i int32) bool { return !admits(&m.routes[i], method, host) })
	slices.Sort(found)
	return slices.Compact(found)
}

// Matches reports whether any route matches target.
func (m *Matcher) Matches(target Target) bool {
	var scratch [8]int32
	return len(m.Match(scratch[:], []byte(target))) > 0
}

func (n *node) collect(found []int32, path []byte) []int32 {
	found = append(found, n.rest...)
	if len(path) == 0 {
		return append(found, n.exact...)
	}
	segment, path := cutByte(path, '/')
	next := n.first
	if n.literal != string(segment) {
		next = n.others[string(segment)]
	}
	if next != nil {
		found = next.collect(found, path)
	}
	if n.variable != nil {
		found = n.variable.collect(found, path)
	}
	return found
}
