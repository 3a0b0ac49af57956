package webhooks

import (
	"context"
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"example.com/weir/integration/rig"
	"example.com/weir/internal/clock"
	"example.com/weir/internal/testenv"
)

var crashEvents = flag.Int("crash-events", 600, "how many events TestKilledPolicydLosesAndDoublesNothing sends")

func TestKilledPolicydLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]rig.Options{"sqlite": {Extauthz: 2}, "postgres": {Extauthz: 2, Policyd: 2, Postgres: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			crash(t, start(t, options).guard(t, "pay", nil))
		})
	}
}

func crash(t *testing.T, h *hook) {
	const copies = 3
	events := *crashEvents
	kills := 3 + events/1000
	var acknowledged, refused atomic.Int64
	accepted := make([]atomic.Int32, events)

	// A copy that is refused is sent again; one that is acknowledged never is. The copies of an event
	// are in flight together.
	send := func(ctx context.Context, i int) error {
		ctx, cancel := context.WithTimeout(ctx, testenv.Patience)
		defer cancel()
		for {
			answer, err := h.Try(h.event(fmt.Sprint(i)))
			if err != nil || answer.Status != 200 && answer.Status != 503 {
				return fmt.Errorf("event %d: status %d: %w", i, answer.Status, err)
			}
			if answer.Body == "accepted\n" {
				accepted[i].Add(1)
			}
			if answer.Status == 200 {
				acknowledged.Add(1)
				return nil
			}
			if refused.Add(1); !clock.Sleep(ctx, 100*time.Millisecond) {
				return ctx.Err()
			}
		}
	}
	senders, ctx := errgroup.WithContext(t.Context())
	senders.SetLimit(32)
	var killed int
	for n := range events * copies {
		if n > 0 && n%(events*copies/(kills+1)) == 0 && killed < kills {
			victim := h.Policyd[killed%len(h.Policyd)]
			victim.Kill()
			victim.Start()
			killed++
		}
		senders.Go(func() error { return send(ctx, n/copies) })
	}
	require.NoError(t, senders.Wait())
	require.Equal(t, kills, killed)
	require.Positive(t, refused.Load(), "no kill met a request")

	rig.Eventually(t, func(c *assert.CollectT) { require.Zero(c, h.stats(c).GetQueued()) })
	stats := h.stats(t)
	require.EqualValues(t, []int{events, events, 0}, []int{int(stats.GetAccepted()), int(stats.GetDelivered()), int(stats.GetDead())})
	keys := map[string]string{}
	for _, got := range h.received() {
		id, key := got.header.Get("Weir-Event-Id"), got.header.Get("Idempotency-Key")
		require.Equal(t, payload(id), got.body)
		if earlier, repeated := keys[id]; repeated {
			require.Equal(t, earlier, key)
		}
		keys[id] = key
	}
	for i := range events {
		require.NotEmpty(t, keys[fmt.Sprint(i)], "event %d was never delivered", i)
		require.LessOrEqual(t, accepted[i].Load(), int32(1), "event %d started two jobs", i)
	}
	// Only an attempt that a kill cut short is made again.
	require.LessOrEqual(t, len(h.received())-events, kills*16)
	require.Zero(t, h.Served())
	t.Logf("%d events, %d acknowledgements, %d kills, %d refusals, %d repeated deliveries", events, acknowledged.Load(), kills, refused.Load(), len(h.received())-events)
}
