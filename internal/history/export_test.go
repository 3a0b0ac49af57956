package history

import (
	"context"
	"time"
)

// SetBlockRequests makes blocks fill early.
func (s *Store) SetBlockRequests(n int64) { s.blockRequests = n }

// Outwait acts as if the process had doubted the clock for as long as it will.
func (s *Store) Outwait() { s.doubtedSince = time.Now().Add(-doubtFor) }

// Exec reaches under the store, to damage it.
func (s *Store) Exec(ctx context.Context, statement string) error {
	return s.write(ctx, func(t *txn) error { return t.exec(statement) })
}

// Count returns the one number that a query gives.
func (s *Store) Count(ctx context.Context, query string) (n int64, err error) {
	err = s.db.Read.QueryRowContext(ctx, query).Scan(&n)
	return n, err
}
