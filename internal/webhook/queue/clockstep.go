package queue

import (
	"context"
	"log/slog"
	"time"

	"example.com/weir/internal/webhook"
)

const (
	// maxSkew is how far clocks may differ, or step, unremarked.
	maxSkew = 10 * time.Second
	// distrustFor is how long after a leap forward the clock can be put right, or the queue drain,
	// before anything is erased for its age.
	distrustFor = time.Hour
)

// leapWatch notices the wall clock leaping forward.
type leapWatch struct {
	origin  time.Time     // What the trusted wall clock says the start was.
	leaptAt time.Duration // Since the start; 0 if the clock has not leapt.
}

// trusts reports whether ages can be judged by now. elapsed is the monotonic time since the start.
func (w *leapWatch) trusts(now time.Time, elapsed time.Duration) bool {
	origin := now.Add(-elapsed)
	if leap := origin.Sub(w.origin); leap > maxSkew {
		if w.leaptAt == 0 {
			w.leaptAt = elapsed
			slog.Warn("the clock leapt forward: no webhook is erased for its age for now", "leap", leap, "for", distrustFor)
		}
		if elapsed-w.leaptAt < distrustFor {
			return false
		}
	}
	w.origin, w.leaptAt = origin, 0
	return true
}

// hasten makes jobs due that a clock which has since stepped back left in the future: retries beyond
// the longest backoff, leases beyond their length, and events that have not been tried.
func (q *Queue) hasten(ctx context.Context) error {
	routes, err := q.Routes(ctx)
	if err != nil {
		return err
	}
	makeDue := func(t *txn, seqs string) int64 {
		return t.exec("UPDATE webhook_events SET due_at = $1 WHERE seq IN "+seqs, t.nowMs)
	}
	for name := range routes {
		soon := q.Now().Add(maxSkew).UnixMilli()
		err := q.drain(ctx, makeDue, `SELECT seq FROM webhook_events WHERE route = $1 AND due_at > $2
			UNION ALL SELECT seq FROM webhook_events WHERE state = 'processing' AND route = $1 AND due_at + 0 > $3
			UNION ALL SELECT seq FROM webhook_payloads p CROSS JOIN webhook_events e
				WHERE p.route = $1 AND p.received_at > $4 AND seq = event AND attempts = 0 AND due_at > $4
			LIMIT $5`, name, soon+webhook.MaxBackoff.Milliseconds(), soon+lease.Milliseconds(), soon, sweepStep)
		if err != nil {
			return err
		}
	}
	return nil
}
