package shadow

import (
	"math/bits"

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
	fleets   []*fleet
	affected []int64
	sources  table[uint64] // Bit i says that the i-th limit affected the source.
}

func newTrial(rule *authz.Rule, sinceVersion int64, limits ...int32) *trial {
	t := &trial{limits: limits}
	for range shardsFor(rule) {
		shard := &trialShard{affected: make([]int64, len(limits))}
		for _, limit := range limits {
			candidate := *rule
			candidate.MaxRequests = limit
			shard.fleets = append(shard.fleets, newFleet(&candidate, sinceVersion))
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
	for point, f := range t.fleets {
		f.replay(s, func(limiter *authz.Limiter) {
			for i, source := range s.source {
				if !s.step(limiter, i, false) {
					continue
				}
				t.affected[point]++
				if source != authz.NoSource {
					*t.sources.at(source) |= 1 << point
				}
			}
		})
	}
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
		for _, set := range s.sources.all() {
			for ; set != 0; set &= set - 1 {
				points[bits.TrailingZeros64(set)].Sources++
			}
		}
	}
	return points
}
