package history

import (
	"context"
	"runtime"
	"sync"

	"example.com/weir/authz"
	"example.com/weir/internal/history/block"
	"example.com/weir/shadow"
)

// maxDecoders bounds the memory of a scan: each decoder holds a block, at up to 20 MB.
const maxDecoders = 4

var decoders = sync.Pool{New: func() any { return &block.Decoder{} }}

// Scan implements shadow.History. It goes run after run, over a snapshot. A corrupt block is passed
// over, and is a gap in the next Coverage.
func (s *Store) Scan(ctx context.Context, route authz.Route, visit func(*shadow.Block) error) error {
	routeFilter, err := block.NewRouteFilter(route)
	if err != nil {
		return err
	}
	return s.read(ctx, func(t *txn) error {
		replicas, err := t.replicas()
		if err != nil {
			return err
		}
		blocks, err := t.readable()
		if err != nil {
			return err
		}
		total, done := totalRequests(blocks), int64(0)
		return t.walk(blocks, block.Filter{Route: routeFilter}, func(i int, d *block.Decoder) error {
			b := blocks[i]
			done += b.requests
			last := i+1 == len(blocks) || blocks[i+1].run != b.run
			stretches := d.Stretches()
			if len(stretches) == 0 && last {
				stretches = []block.Stretch{{}}
			}
			for n, st := range stretches {
				out := shadow.Block{
					Origin: shadow.Origin{
						Replica: replicas[b.run], Run: b.run,
						Epoch: st.Origin.Epoch, PolicyVersion: st.Origin.PolicyVersion, ClockOffsetMs: st.Origin.ClockOffsetMs,
					},
					TimeMs: d.TimeMs[st.Start:st.End], Source: d.Source[st.Start:st.End],
					Progress: float64(done) / float64(total), Last: last && n+1 == len(stretches),
				}
				if len(d.Verdict) > 0 {
					out.Verdict, out.Verdicts = d.Verdict[st.Start:st.End], d.Verdicts
				}
				if err := visit(&out); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func totalRequests(blocks []stored) (total int64) {
	for _, b := range blocks {
		total += b.requests
	}
	return total
}

// decoding is a block on its way through walk.
type decoding struct {
	decoder *block.Decoder
	done    chan error
}

// walk visits, in order, what filter finds after the horizon in each block that is not corrupt. Later
// blocks are fetched and decoded meanwhile.
func (t *txn) walk(blocks []stored, filter block.Filter, visit func(i int, d *block.Decoder) error) error {
	filter.FromMs = max(filter.FromMs, t.horizonMs())
	queue, stop := make(chan decoding, min(runtime.GOMAXPROCS(0), maxDecoders-2)), make(chan struct{})
	go func() {
		defer close(queue)
		for _, b := range blocks {
			select {
			case <-stop:
				return
			default:
				queue <- t.startDecoding(b, filter)
			}
		}
	}()
	defer func() {
		close(stop)
		for job := range queue {
			<-job.done
		}
	}()
	for i, b := range blocks {
		job := <-queue
		err := <-job.done
		if err == nil {
			err = visit(i, job.decoder)
		} else {
			err = t.tolerate(b, err)
		}
		if err != nil {
			return err
		}
		decoders.Put(job.decoder)
	}
	return nil
}

func (t *txn) startDecoding(b stored, filter block.Filter) decoding {
	job := decoding{decoders.Get().(*block.Decoder), make(chan error, 1)}
	if selection, err := t.fetch(b, filter); err != nil {
		job.done <- err
	} else {
		go func() { job.done <- job.decoder.Decode(selection) }()
	}
	return job
}
