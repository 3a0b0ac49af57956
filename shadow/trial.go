package shadow

import (
	"math/bits"
	"slices"

	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

// MaxCurvePoints is the most limits that one curve replays.
const MaxCurvePoints = 64

// trial replays a rule at several limits in one scan.
type trial struct {
	limits []int32
	shards []*trialShard
}

type trialShard struct {
	most       func(authz.Source) int64
	crowd      crowd
	candidates []candidate
	fleets     []*fleet
	affected   []int64
	sources    table[uint64] // Bit i says that the i-th limit affected the source.
	spilled    []sketch      // By limit, once sources has overflowed.
}

// candidate is a request, and the highest limit under which it could matter, plus one.
type candidate struct{ index, most int32 }

// newTrial takes rising limits. peaks, which may be nil, spares each limit the sources that cannot
// exceed it: most sources, at most limits.
func newTrial(rule *authz.Rule, sinceVersion int64, peaks *peaks, limits ...int32) *trial {
	t := &trial{limits: limits}
	if len(limits) == 0 {
		return t
	}
	most := peaks.bound(rule, limits[0])
	for range shardsFor(rule) {
		shard := &trialShard{most: most, affected: make([]int64, len(limits))}
		for _, limit := range limits {
			variant := *rule
			variant.MaxRequests = limit
			shard.fleets = append(shard.fleets, newFleet(&variant, sinceVersion, shardsFor(rule)*len(limits)))
		}
		t.shards = append(t.shards, shard)
	}
	return t
}

func (t *trial) readers() []reader {
	var readers []reader
	for i, s := range t.shards {
		readers = append(readers, shard(i, len(t.shards), s.read))
	}
	return readers
}

func (t *trialShard) read(s *stretch) {
	t.crowd.measure(s, t.fleets[0].rule)
	t.candidates = resized(t.candidates, len(s.source))
	for i, most := range t.crowd.bounds {
		if most == unbounded {
			most = int32(min(t.most(s.source[i]), unbounded))
		}
		t.candidates[i] = candidate{int32(i), most}
	}
	for point, f := range t.fleets {
		kept := 0
		for _, c := range t.candidates {
			if t.candidates[kept] = c; c.most > f.rule.MaxRequests {
				kept++
			}
		}
		t.candidates = t.candidates[:kept]
		f.replay(s, func(limiter *authz.Limiter) {
			for _, c := range t.candidates {
				if !s.step(limiter, int(c.index), false) {
					continue
				}
				t.affected[point]++
				if source := s.source[c.index]; source != authz.NoSource {
					if t.sources.len >= maxRoll {
						t.spill()
					}
					*t.sources.at(source) |= 1 << point
				}
			}
		})
	}
}

// spill empties sources into estimates.
func (t *trialShard) spill() {
	if t.spilled == nil {
		t.spilled = make([]sketch, len(t.fleets))
	}
	t.eachAffected(func(point int, source authz.Source) { t.spilled[point].add(source) })
	t.sources.reset()
}

func (t *trialShard) eachAffected(visit func(point int, source authz.Source)) {
	for source, set := range t.sources.all() {
		for ; set != 0; set &= set - 1 {
			visit(bits.TrailingZeros64(set), source)
		}
	}
}

// evicted says that some limit's windows outgrew their share of memory.
func (t *trial) evicted() bool {
	return slices.ContainsFunc(t.shards, func(s *trialShard) bool {
		return slices.ContainsFunc(s.fleets, func(f *fleet) bool { return f.evicted > 0 })
	})
}

func (t *trial) points() []*weirv1.CurvePoint {
	var points []*weirv1.CurvePoint
	for _, limit := range t.limits {
		points = append(points, &weirv1.CurvePoint{MaxRequests: limit})
	}
	for _, s := range t.shards {
		for i, affected := range s.affected {
			points[i].Affected += affected
		}
		if s.spilled != nil {
			s.spill()
		}
		s.eachAffected(func(point int, _ authz.Source) { points[point].Sources++ })
		for i, spilled := range s.spilled {
			points[i].Sources += min(spilled.estimate(), s.affected[i])
		}
	}
	return points
}
