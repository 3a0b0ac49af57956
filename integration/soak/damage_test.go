package soak

import (
	"database/sql"
	"path/filepath"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // Registers the driver.
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	_ "modernc.org/sqlite" // Registers the driver.

	"example.com/weir/integration/rig"
	"example.com/weir/internal/audit"
	weirv1 "example.com/weir/proto/weir/v1"
)

var login = rig.Request{Path: "/login", From: "203.0.113.5"}

func startWithLogins(t *testing.T, postgres bool) *rig.Rig {
	r := rig.Start(t, rig.Options{Postgres: postgres})
	r.Create(&weirv1.Rule{Name: "login", Route: "GET /login", MaxRequests: 100})
	r.Repeat(5, login)
	r.Report("login", 5)
	return r
}

// requireGap sends more logins, and requires a report of all but those that were lost.
func requireGap(t *testing.T, r *rig.Rig, sent, lost int, metric string, labels ...string) {
	r.Repeat(5, login)
	rig.Eventually(t, func(c *assert.CollectT) {
		report, err := r.Admin.GetReport(t.Context(), &weirv1.GetReportRequest{Name: "login"})
		require.NoError(c, err)
		require.EqualValues(c, sent+5-lost, report.GetMatched())
		require.Regexp(c, "History lacks [1-9]", report.GetWarnings())
		metrics := r.Policyd[0].Metrics(c)
		require.Equal(c, 1, metrics.Sum(metric, labels...))
		require.Equal(c, lost, metrics.Sum("weir_history_lost_requests"))
	})
}

func TestDamagedBatchIsSetAside(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damage func(*weirv1.AuditBatch)
		metric []string
	}{
		"unreadable": {func(b *weirv1.AuditBatch) { b.ProtoReflect().SetUnknown([]byte{0xff}) }, []string{"weir_audit_unreadable_batches_total"}},
		"malformed":  {func(b *weirv1.AuditBatch) { b.TargetIndex[0] = 99 }, []string{"weir_history_batches_total", "result", "malformed"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := startWithLogins(t, false), t.Context()
			r.Policyd[0].Stop()
			r.Send(login)
			client, stream := redis.NewClient(&redis.Options{Addr: r.Redis.Addr}), audit.StreamName(0)
			defer client.Close()
			var batch weirv1.AuditBatch
			rig.Eventually(t, func(c *assert.CollectT) {
				for _, entry := range client.XRange(ctx, stream, "-", "+").Val() {
					require.NoError(c, proto.Unmarshal([]byte(entry.Values["batch"].(string)), &batch))
					if batch.GetFirstIndex() == 5 && len(batch.GetSources()) == 1 {
						require.NoError(c, client.XDel(ctx, stream, entry.ID).Err())
						return
					}
				}
				c.Errorf("the batch is not in Redis")
			})
			c.damage(&batch)
			encoded, err := proto.Marshal(&batch)
			require.NoError(t, err)
			require.NoError(t, client.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: []any{"batch", encoded}}).Err())
			r.Policyd[0].Start()
			requireGap(t, r, 6, 1, c.metric[0], c.metric[1:]...)
		})
	}
}

func TestDamagedBlockIsSetAside(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"sqlite", "pgx"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			r := startWithLogins(t, driver == "pgx")
			r.Policyd[0].Stop()
			source := r.DatabaseURL
			if source == "" {
				source = filepath.Join(r.DataDir, "history.db")
			}
			db, err := sql.Open(driver, source)
			require.NoError(t, err)
			var id, requests int
			var head []byte
			require.NoError(t, db.QueryRowContext(t.Context(), "SELECT id, requests, head FROM history_blocks LIMIT 1").Scan(&id, &requests, &head))
			head[len(head)/2] ^= 1
			_, err = db.ExecContext(t.Context(), "UPDATE history_blocks SET head = $1 WHERE id = $2", head, id)
			require.NoError(t, err)
			require.NoError(t, db.Close())
			r.Policyd[0].Start()
			requireGap(t, r, 5, requests, "weir_history_corrupt_blocks_total")
		})
	}
}
