package history

import (
	"slices"
	"sort"
)

// stretch is consecutive batches of a run, all received.
type stretch struct {
	run                         int64
	firstSequence, lastSequence int64
	firstIndex, endIndex        int64
	fromMs, toMs                int64
}

const stretchColumns = "run, first_sequence, last_sequence, first_index, end_index, from_ms, to_ms"

// stretches lists those that meet an SQL condition, run after run, in order.
func (t *txn) stretches(condition string, args ...any) ([]stretch, error) {
	return query(t, func(s *stretch) []any {
		return []any{&s.run, &s.firstSequence, &s.lastSequence, &s.firstIndex, &s.endIndex, &s.fromMs, &s.toMs}
	}, "SELECT "+stretchColumns+" FROM history_stretches WHERE "+condition+" ORDER BY run, last_sequence", args...)
}

func stretchOf(a *arrival) stretch {
	toMs := max(a.StartMs, a.EndMs)
	for _, b := range a.blocks {
		toMs = max(toMs, b.ToMs)
	}
	return stretch{a.Run, a.Sequence, a.Sequence, a.FirstIndex, a.FirstIndex + int64(len(a.Sources)), a.StartMs, toMs}
}

// addStretch adds one batch to a run's sorted stretches, unless it is among them already.
func addStretch(all []stretch, one stretch) (_ []stretch, repeated bool) {
	i := sort.Search(len(all), func(i int) bool { return all[i].lastSequence >= one.firstSequence })
	if i < len(all) && all[i].firstSequence <= one.firstSequence {
		return all, true
	}
	from, to := i, i
	if i > 0 && all[i-1].lastSequence+1 == one.firstSequence {
		one, from = all[i-1].join(one), i-1
	}
	if i < len(all) && one.lastSequence+1 == all[i].firstSequence {
		one, to = one.join(all[i]), i+1
	}
	return slices.Replace(all, from, to, one), false
}

func (s stretch) join(next stretch) stretch {
	s.lastSequence, s.endIndex = next.lastSequence, next.endIndex
	s.fromMs, s.toMs = min(s.fromMs, next.fromMs), max(s.toMs, next.toMs)
	return s
}

// recorded lists the stretches in which no request is missing: lost heartbeats divide nothing.
func (t *txn) recorded() ([]stretch, error) {
	all, err := t.stretches("TRUE")
	var joined []stretch
	for _, s := range all {
		if last := len(joined) - 1; last >= 0 && joined[last].run == s.run && joined[last].endIndex >= s.firstIndex {
			joined[last] = joined[last].join(s)
		} else {
			joined = append(joined, s)
		}
	}
	return joined, err
}
