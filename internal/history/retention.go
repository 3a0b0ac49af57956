package history

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"
)

const (
	// A wall clock that has leapt more than maxClockStep since retention last ran is doubted, and
	// nothing expires until this process has run for doubtFor. A long outage looks the same.
	maxClockStep = time.Hour
	doubtFor     = 12 * time.Hour
	// horizonStep is how often the horizon moves.
	horizonStep = time.Minute
	// maxExpiredBlocks bounds one transaction, so that ingest gets its turn.
	maxExpiredBlocks = 64
)

// believedClock is the time from which retention counts back, given the last such time.
func (s *Store) believedClock(ctx context.Context, lastMs int64) int64 {
	nowMs := s.now().Truncate(horizonStep).UnixMilli()
	if lastMs != 0 && nowMs-lastMs > maxClockStep.Milliseconds() {
		if s.doubtedSince.IsZero() {
			s.doubtedSince = time.Now()
			slog.WarnContext(ctx, "the clock has leapt ahead, or policyd was down: no history expires for now",
				"leap", time.Duration(nowMs-lastMs)*time.Millisecond, "for", doubtFor)
		}
		if time.Since(s.doubtedSince) < doubtFor {
			return lastMs
		}
	}
	s.doubtedSince = time.Time{}
	return nowMs
}

// expire moves the horizon, and drops some of what lies before it. It reports whether that was all.
func (s *Store) expire(ctx context.Context) (finished bool, err error) {
	var dropped []stored
	err = s.write(ctx, func(t *txn) error {
		blocks, err := t.blocks("TRUE")
		if err != nil {
			return err
		}
		before := t.state
		t.clockMs = s.believedClock(ctx, t.clockMs)
		slices.SortFunc(blocks, func(a, b stored) int { return cmp.Compare(a.toMs, b.toMs) })
		size := totalBytes(blocks)
		for _, b := range blocks[:min(len(blocks), maxExpiredBlocks)] {
			if b.toMs >= t.horizonMs() {
				if size <= s.maxBytes {
					break
				}
				// A block from a clock that ran ahead must not hide what is yet to come.
				t.floorMs = max(t.floorMs, min(b.toMs+1, s.now().UnixMilli()))
				s.cappedBlocks.Inc()
			}
			dropped, size = append(dropped, b), size-b.bytes
		}
		s.bytes.Set(float64(size))
		if err := t.remove(dropped...); err != nil || t.state == before && len(dropped) == 0 {
			return err
		}
		low, high := min(before.horizonMs(), t.horizonMs()), max(before.horizonMs(), t.horizonMs())
		if len(dropped) > 0 || slices.ContainsFunc(blocks, func(b stored) bool { return b.fromMs < high && b.toMs >= low }) {
			t.version++
		}
		return t.saveHorizon()
	})
	return len(dropped) < maxExpiredBlocks, err
}

// saveHorizon stores the state, and forgets the bookkeeping from before the horizon.
func (t *txn) saveHorizon() error {
	for _, statement := range []string{
		// A run keeps the stretch before its first gap in view, which sizes that gap.
		`DELETE FROM history_stretches WHERE to_ms < $1 AND last_sequence < (
			SELECT MAX(last_sequence) FROM history_stretches AS later WHERE later.run = history_stretches.run AND later.from_ms < $1)`,
		`DELETE FROM history_stretches WHERE run IN (SELECT run FROM history_stretches GROUP BY run HAVING MAX(to_ms) < $1)`,
		`DELETE FROM history_runs WHERE end_ms < $1 AND run NOT IN (SELECT run FROM history_stretches)`,
		`DELETE FROM history_evictions WHERE hour_ms + 3600000 < $1`,
		`DELETE FROM history_names WHERE last_ms < $1`,
		`DELETE FROM history_rejects WHERE stored_ms < $1`,
	} {
		if err := t.exec(statement, t.horizonMs()); err != nil {
			return err
		}
	}
	return t.exec("UPDATE history_state SET version = $1, clock_ms = $2, floor_ms = $3", t.version, t.clockMs, t.floorMs)
}

func totalBytes(blocks []stored) (total int64) {
	for _, b := range blocks {
		total += b.bytes
	}
	return total
}
