package shadow

import (
	"cmp"
	"iter"
	"slices"

	"example.com/weir/authz"
)

const (
	censusPartBits = 6
	censusBacklog  = 32 << 10
	// maxPartSources lets all parts together hold two million.
	maxPartSources = 32 << 10
)

// census counts a route's requests by source. A table of a million sources misses the cache on most
// lookups, so it is split into parts that fit, and each part counts a backlog of requests at a time.
type census struct {
	matched, addressless int64
	parts                [1 << censusPartBits]censusPart
}

type censusPart struct {
	backlog []authz.Source
	counts  roll[int64]
}

func (c *census) part(source authz.Source) *censusPart {
	return &c.parts[mix(uint64(source))>>(64-censusPartBits)]
}

func (c *census) read(s *stretch) {
	c.matched += int64(len(s.source))
	for _, source := range s.source {
		if source == authz.NoSource {
			c.addressless++
			continue
		}
		p := c.part(source)
		if p.backlog = append(p.backlog, source); len(p.backlog) == censusBacklog {
			p.settled()
		}
	}
}

// settled counts the backlog, and returns the counts.
func (p *censusPart) settled() *roll[int64] {
	for chunk := range slices.Chunk(p.backlog, prefetchSources) {
		if p.counts.len+len(chunk) > maxPartSources {
			p.counts.thin(itself)
		}
		tally(&p.counts.table, chunk)
	}
	p.backlog = p.backlog[:0]
	return &p.counts
}

func (c *census) requestsOf(source authz.Source) int64 { return c.part(source).settled().get(source) }

func (c *census) sources() (n int64) {
	for i := range c.parts {
		n += c.parts[i].settled().distinct()
	}
	return min(n, c.matched)
}

// exact says that no source was forgotten.
func (c *census) exact() bool {
	for i := range c.parts {
		if !c.parts[i].settled().exact() {
			return false
		}
	}
	return true
}

func itself(requests int64) int64 { return requests }

// heaviest lists the n sources with the most requests that the rule counts.
func (c *census) heaviest(n int, rule *authz.Rule) []slot[int64] {
	return top(nil, n, c.counted(rule), itself)
}

// counted yields the sources that the rule does not exempt.
func (c *census) counted(rule *authz.Rule) iter.Seq2[authz.Source, int64] {
	return func(yield func(authz.Source, int64) bool) {
		for i := range c.parts {
			for source, requests := range c.parts[i].settled().all() {
				if rule.Applies(source) && !yield(source, requests) {
					return
				}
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
