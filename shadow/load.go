package shadow

import (
	"maps"
	"slices"

	"example.com/weir/authz"
)

// histogram counts how often each size occurred. The zero value is empty.
type histogram struct {
	total int64
	small [256]int64
	large map[int64]int64
}

func (h *histogram) add(size int64) {
	h.total++
	if size < int64(len(h.small)) {
		h.small[size]++
		return
	}
	if h.large == nil {
		h.large = map[int64]int64{}
	}
	h.large[size]++
}

// percentile is by nearest rank. It is 0 for an empty histogram.
func (h *histogram) percentile(p int64) int64 {
	rank := (h.total*p + 99) / 100
	for size, n := range h.small {
		if rank -= n; rank <= 0 {
			return int64(size)
		}
	}
	var size int64
	for _, size = range slices.Sorted(maps.Keys(h.large)) {
		if rank -= h.large[size]; rank <= 0 {
			break
		}
	}
	return size
}

// load measures the non-empty clock buckets of a rule's window, on each run: the requests of each
// source, and of the whole route. Exempt and ignored sources are left out of both.
type load struct {
	rule    *authz.Rule
	ignored table[bool]
	open    map[int64]*openBucket

	perSource, perRoute histogram
}

type openBucket struct {
	startMs     int64
	sources     table[int64]
	addressless int64
}

func newLoad(rule *authz.Rule) *load { return &load{rule: rule, open: map[int64]*openBucket{}} }

func (l *load) read(s *stretch) {
	b := l.open[s.origin.Run]
	if b == nil {
		b = &openBucket{}
		l.open[s.origin.Run] = b
	}
	buckets(s.timeMs, int64(l.rule.WindowSec)*1000, func(startMs int64, from, to int) {
		if startMs != b.startMs {
			l.close(b)
			b.startMs = startMs
		}
		for _, source := range s.source[from:to] {
			if source == authz.NoSource {
				b.addressless++
			} else {
				*b.sources.at(source)++
			}
		}
	})
	if s.last {
		l.close(b)
		delete(l.open, s.origin.Run)
	}
}

func (l *load) close(b *openBucket) {
	total := b.addressless
	for source, requests := range b.sources.all() {
		if l.rule.Applies(source) && !l.ignored.get(source) {
			l.perSource.add(requests)
			total += requests
		}
	}
	if total > 0 {
		l.perRoute.add(total)
	}
	b.sources.reset()
	b.addressless = 0
}

// finish closes the buckets that were open when the scan ended.
func (l *load) finish() {
	for _, b := range l.open {
		l.close(b)
	}
}
