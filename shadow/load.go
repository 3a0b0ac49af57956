package shadow

import (
	"maps"
	"math"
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
	peaks               peaks
	// irregular says that a clock stepped, so that the buckets do not bound any window.
	irregular bool
	// overflowed says that there were too many sources to keep, so that the peaks bound nothing either.
	overflowed bool
}

// peaks is the largest buckets. A sliding window overlaps at most two, so it holds at most twice as much.
type peaks struct {
	route   int64
	sources table[int64]
	// quiet is the highest peak of a source that is left out: at least 1.
	quiet int64
}

// bound returns the most that a request's window can hold under rule. For a source that stays within
// limit it may give less, since leaving those out keeps the lookup in the cache. p may be nil.
func (p *peaks) bound(rule *authz.Rule, limit int32) func(authz.Source) int64 {
	switch {
	case p == nil:
		return func(authz.Source) int64 { return math.MaxInt64 }
	case rule.KeyBy == authz.ByRoute:
		return func(authz.Source) int64 { return 2 * p.route }
	}
	var busy table[int64]
	for source, peak := range p.sources.all() {
		if 2*peak > int64(limit) {
			*busy.at(source) = peak
		}
	}
	return func(source authz.Source) int64 { return 2 * max(busy.get(source), p.quiet) }
}

type openBucket struct {
	used                   bool
	startMs, clockOffsetMs int64
	sources                table[int64]
	addressless            int64
	// settled is the requests of the sources that have been taken out of the table.
	settled int64
}

// newLoad keeps the peaks that matter to a replay at leastLimit or more.
func newLoad(rule *authz.Rule, leastLimit int64) *load {
	return &load{rule: rule, open: map[int64]*openBucket{}, peaks: peaks{quiet: max(leastLimit/2, 1)}}
}

func (l *load) read(s *stretch) {
	b := l.open[s.origin.Run]
	if b == nil {
		b = &openBucket{}
		l.open[s.origin.Run] = b
	}
	buckets(s.timeMs, int64(l.rule.WindowSec)*1000, func(startMs int64, from, to int) {
		if startMs != b.startMs {
			l.irregular = l.irregular || b.used && startMs < b.startMs
			l.close(b)
		}
		l.irregular = l.irregular || b.used && s.origin.ClockOffsetMs != b.clockOffsetMs
		b.used, b.startMs, b.clockOffsetMs = true, startMs, s.origin.ClockOffsetMs
		if b.sources.len+to-from > 2*maxRoll {
			l.overflowed = true
			l.thin(b)
		}
		b.addressless += tally(&b.sources, s.source[from:to])
	})
	if s.last {
		l.close(b)
		delete(l.open, s.origin.Run)
	}
}

// thin closes the bucket early for its lightest sources. One that comes again is then counted twice.
func (l *load) thin(b *openBucket) {
	b.sources.thin(itself, func(source authz.Source, requests int64) { b.settled += l.note(source, requests) })
}

// note takes in a source's bucket, and returns the requests that count.
func (l *load) note(source authz.Source, requests int64) int64 {
	if !l.rule.Applies(source) || l.ignored.get(source) {
		return 0
	}
	l.perSource.add(requests)
	if requests > l.peaks.quiet && !l.overflowed {
		peak := l.peaks.sources.at(source)
		*peak = max(*peak, requests)
		l.overflowed = l.peaks.sources.len >= 4*maxRoll
	}
	return requests
}

func (l *load) close(b *openBucket) {
	total := b.addressless + b.settled
	for source, requests := range b.sources.all() {
		total += l.note(source, requests)
	}
	if total > 0 {
		l.perRoute.add(total)
		l.peaks.route = max(l.peaks.route, total)
	}
	b.sources.reset()
	b.addressless, b.settled = 0, 0
}

// finish closes the buckets that were open when the scan ended.
func (l *load) finish() {
	for _, b := range l.open {
		l.close(b)
	}
}

// sizes is the histogram that a rule with this key is set by.
func (l *load) sizes(keyBy authz.KeyBy) *histogram {
	if keyBy == authz.ByRoute {
		return &l.perRoute
	}
	return &l.perSource
}
