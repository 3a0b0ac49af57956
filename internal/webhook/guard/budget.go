package guard

import (
	"context"
	"strconv"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"example.com/weir/internal/webhook"
)

const (
	// sizeHeader is the gRPC metadata in which Envoy announces the size of a check's body.
	sizeHeader = "x-weir-body-bytes"
	// largeBody divides the two pools, so that large bodies cannot crowd out ordinary ones.
	largeBody = 128 << 10
	// checkOverhead stands for a check's headers, stack and stream.
	checkOverhead = 4 << 10
)

// budget bounds the bytes of the bodies in hand. A pool that is not yet full takes a body of any
// size, so that the largest can always pass alone.
type budget struct {
	poolBytes    int64
	small, large atomic.Int64
}

// take returns nil if there is no room.
func (b *budget) take(bodyBytes int64) (release func()) {
	pool, size := &b.small, bodyBytes+checkOverhead
	if bodyBytes > largeBody {
		pool = &b.large
	}
	for used := pool.Load(); used < b.poolBytes; used = pool.Load() {
		if pool.CompareAndSwap(used, used+size) {
			return func() { pool.Add(-size) }
		}
	}
	return nil
}

// Admit is a tap.ServerInHandle. It refuses a check whose announced body would not fit, before gRPC
// buffers any of it.
func (g *Guard) Admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	announced := info.Header[sizeHeader]
	if len(announced) == 0 {
		return ctx, nil
	}
	size, _ := strconv.ParseUint(announced[0], 10, 32)
	release := g.arriving.take(min(int64(size), webhook.MaxBodyBytes))
	if release == nil {
		g.metrics.shed.Inc()
		return nil, status.Error(codes.ResourceExhausted, "too many webhook bodies are in hand")
	}
	context.AfterFunc(ctx, release)
	return ctx, nil
}
