package shadow

import (
	"example.com/weir/authz"
)

// span is a number of requests, and the times of the earliest and the latest.
type span struct {
	count           int64
	firstMs, lastMs int64
}

func (s *span) add(other span) {
	switch {
	case s.count == 0:
		*s = other
	case other.count > 0:
		*s = span{s.count + other.count, min(s.firstMs, other.firstMs), max(s.lastMs, other.lastMs)}
	}
}

func (s span) size() int64 { return s.count }

func spanOf(timeMs []int64) span {
	if len(timeMs) == 0 {
		return span{}
	}
	return span{int64(len(timeMs)), timeMs[0], timeMs[len(timeMs)-1]}
}

// counts is the columns of a timeline.
type counts struct {
	matched, affected, wouldTouch, didTouch int64
}

func (c *counts) add(other counts) {
	*c = counts{c.matched + other.matched, c.affected + other.affected, c.wouldTouch + other.wouldTouch, c.didTouch + other.didTouch}
}

// judge replays one shard of a report, and holds each judgement against the live mark.
type judge struct {
	fleet    *fleet
	coverage *Coverage
	bucketMs int64
	doubts   map[int64]*doubt
	crowd    crowd

	timeline    map[int64]counts
	affected    span
	bySource    roll[span]
	addressless int64 // Affected requests without a source.
	comparison  comparison
}

// comparison counts over the requests that were decided with the revision loaded.
type comparison struct {
	replayed, differing, unverifiable int64
}

func newJudge(rule *authz.Rule, sinceVersion int64, coverage *Coverage, bucketMs int64) *judge {
	return &judge{
		fleet: newFleet(rule, sinceVersion, shardsFor(rule)), coverage: coverage, bucketMs: bucketMs,
		doubts: map[int64]*doubt{}, timeline: map[int64]counts{},
	}
}

func (j *judge) read(s *stretch) {
	d, live := j.doubts[s.origin.Run], loadedBy(s.origin, j.fleet.sinceVersion)
	if d == nil {
		d = newDoubt(j.fleet.rule, j.coverage, s.origin.Run, live)
		j.doubts[s.origin.Run] = d
	}
	j.crowd.measure(s, j.fleet.rule)
	j.fleet.replay(s, func(limiter *authz.Limiter) {
		buckets(s.timeMs, j.bucketMs, func(startMs int64, from, to int) {
			bucket := j.timeline[startMs]
			bucket.matched += int64(to - from)
			if live {
				j.compare(limiter, d, s, from, to, &bucket)
			} else {
				j.replay(limiter, s, from, to, &bucket)
			}
			j.timeline[startMs] = bucket
		})
	})
	if s.last {
		delete(j.doubts, s.origin.Run)
	}
}

// crowded is false for a request that can be left out of the windows.
func (j *judge) crowded(i int) bool { return j.crowd.bounds[i] > j.fleet.rule.MaxRequests }

func (j *judge) replay(limiter *authz.Limiter, s *stretch, from, to int, bucket *counts) {
	for i := from; i < to; i++ {
		if j.crowded(i) && s.step(limiter, i, false) {
			j.affect(s, i, bucket)
		}
	}
}

func (j *judge) compare(limiter *authz.Limiter, d *doubt, s *stretch, from, to int, bucket *counts) {
	for i := from; i < to; i++ {
		isMarked := s.notes[i]&marked != 0
		warming := d.warming(s.timeMs[i], s.origin.ClockOffsetMs)
		over := j.crowded(i) && s.step(limiter, i, warming && isMarked)
		doubted := warming
		if d.cooldowns != nil {
			doubted = d.trackCooldown(s.source[i], warming, over || isMarked)
		}
		if !over && !isMarked {
			continue
		}
		if s.notes[i]&enforced != 0 {
			bucket.didTouch++
		} else if isMarked {
			bucket.wouldTouch++
		}
		if over {
			j.comparison.replayed++
		}
		if over != isMarked {
			j.comparison.differing++
			if doubted {
				j.comparison.unverifiable++
				over = isMarked // The replica saw the requests that history lacks.
			}
		}
		if over {
			j.affect(s, i, bucket)
		}
	}
}

func (j *judge) affect(s *stretch, i int, bucket *counts) {
	bucket.affected++
	request := span{1, s.timeMs[i], s.timeMs[i]}
	j.affected.add(request)
	if s.source[i] == authz.NoSource {
		j.addressless++
		return
	}
	if j.bySource.len >= maxRoll {
		j.bySource.thin(span.size)
	}
	j.bySource.at(s.source[i]).add(request)
}

// step judges the i-th request. uncounted keeps it out of a delay or reject window, as another
// rule's refusal does.
func (s *stretch) step(limiter *authz.Limiter, i int, uncounted bool) (over bool) {
	return limiter.Step(s.source[i], s.timeMs[i]-s.origin.ClockOffsetMs, uncounted || s.notes[i]&refusedByOther != 0)
}
