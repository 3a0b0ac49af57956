package shadow

import (
	"cmp"
	"iter"
	"slices"

	"example.com/weir/authz"
)

// census counts a route's requests by source.
type census struct {
	matched, addressless int64
	sources              table[int64]
}

func (c *census) read(s *stretch) {
	c.matched += int64(len(s.source))
	c.addressless += tally(&c.sources, s.source)
}

// heaviest lists the n sources with the most requests that the rule counts.
func (c *census) heaviest(n int, rule *authz.Rule) []slot[int64] {
	return top(nil, n, c.counted(rule), func(requests int64) int64 { return requests })
}

// counted yields the sources that the rule does not exempt.
func (c *census) counted(rule *authz.Rule) iter.Seq2[authz.Source, int64] {
	return func(yield func(authz.Source, int64) bool) {
		for source, requests := range c.sources.all() {
			if rule.Applies(source) && !yield(source, requests) {
				return
			}
		}
	}
}

// top merges entries into best, keeping the n of greatest weight, in falling order.
func top[V any](best []slot[V], n int, entries iter.Seq2[authz.Source, V], weight func(V) int64) []slot[V] {
	order := func(a, b slot[V]) int {
		return cmp.Or(cmp.Compare(weight(b.value), weight(a.value)), cmp.Compare(a.source, b.source))
	}
	for source, value := range entries {
		if entry := (slot[V]{source, value}); len(best) < n || order(entry, best[n-1]) < 0 {
			i, _ := slices.BinarySearchFunc(best, entry, order)
			best = slices.Insert(best[:min(len(best), n-1)], i, entry)
		}
	}
	return best
}
