package shadow

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"example.com/weir/authz"
)

const (
	// batchRequests makes a busy route's stretches many windows long, which a crowd needs.
	batchRequests  = 64 << 10
	batchStretches = 16 << 10
	batchesAhead   = 4
	maxShards      = 4
)

// note is what a recorded verdict means for the rule in question.
type note uint8

const (
	refusedByOther note = 1 << iota
	marked              // This revision marked it live,
	enforced            // and was enforced.
)

func noteOf(verdict *authz.Verdict, rule *authz.Rule) note {
	var n note
	if verdict.RefusedApartFrom(rule.ID) {
		n |= refusedByOther
	}
	for _, mark := range verdict.Marks {
		if mark.RuleID == rule.ID && mark.Revision == rule.Revision {
			n |= marked
			if mark.Enforced {
				n |= enforced
			}
		}
	}
	return n
}

// stretch is consecutive requests of one origin. It may be empty, and is never changed or kept.
type stretch struct {
	origin Origin
	last   bool // The run ends here.
	timeMs []int64
	source []authz.Source
	notes  []note
}

// A reader is shown every stretch of a scan in order, on a goroutine of its own.
type reader func(*stretch)

// batch is copies of blocks, on their way to all readers.
type batch struct {
	columns   stretch
	stretches []stretch
	unread    atomic.Int32
}

// feed hands batches from a scan to its readers, so that judging overlaps history's decoding.
type feed struct {
	rule    *authz.Rule
	readers []chan *batch
	free    chan *batch
	filling *batch
	notes   []note
}

// scan shows the requests on the rule's route to readers. progress may be nil.
func scan(ctx context.Context, history History, rule *authz.Rule, progress func(float64), readers ...reader) error {
	if len(readers) == 0 {
		return ctx.Err()
	}
	f := &feed{rule: rule, free: make(chan *batch, batchesAhead), filling: &batch{}}
	for range batchesAhead - 1 {
		f.free <- &batch{}
	}
	var running sync.WaitGroup
	for _, read := range readers {
		batches := make(chan *batch, batchesAhead)
		f.readers = append(f.readers, batches)
		running.Go(func() { f.serve(batches, read) })
	}
	err := func() error {
		defer f.close()
		return history.Scan(ctx, rule.Route, func(block *Block) error {
			f.add(block)
			if progress != nil {
				progress(block.Progress)
			}
			return ctx.Err()
		})
	}()
	running.Wait()
	if err != nil {
		return fmt.Errorf("reading history: %w", err)
	}
	return ctx.Err()
}

func (f *feed) serve(batches <-chan *batch, read reader) {
	for b := range batches {
		for i := range b.stretches {
			read(&b.stretches[i])
		}
		if b.unread.Add(-1) == 0 {
			f.free <- b
		}
	}
}

func (f *feed) add(block *Block) {
	f.notes = append(f.notes[:0], 0)
	if block.Verdict != nil {
		for i := range block.Verdicts {
			f.notes = append(f.notes, noteOf(&block.Verdicts[i], f.rule))
		}
	}
	for from, last := 0, false; !last; {
		c := &f.filling.columns
		start := len(c.timeMs)
		to := min(len(block.TimeMs), from+batchRequests-start)
		last = to == len(block.TimeMs)
		c.timeMs = append(c.timeMs, block.TimeMs[from:to]...)
		c.source = append(c.source, block.Source[from:to]...)
		c.notes = append(c.notes, make([]note, to-from)...)
		notes := c.notes[start:]
		if block.Verdict != nil {
			for i, index := range block.Verdict[from:to] {
				notes[i] = f.notes[index]
			}
		}
		f.filling.stretches = append(f.filling.stretches, stretch{block.Origin, last && block.Last, c.timeMs[start:], c.source[start:], notes})
		if len(c.timeMs) == batchRequests || len(f.filling.stretches) == batchStretches {
			f.send()
		}
		from = to
	}
}

func (f *feed) send() {
	f.filling.unread.Store(int32(len(f.readers)))
	for _, batches := range f.readers {
		batches <- f.filling
	}
	b := <-f.free
	b.columns = stretch{timeMs: b.columns.timeMs[:0], source: b.columns.source[:0], notes: b.columns.notes[:0]}
	f.filling, b.stretches = b, b.stretches[:0]
}

func (f *feed) close() {
	f.send()
	for _, batches := range f.readers {
		close(batches)
	}
}

// shardsFor is how many readers can share a rule's work. Sources have independent windows; a route
// has only one.
func shardsFor(rule *authz.Rule) int {
	if rule.KeyBy == authz.ByRoute {
		return 1
	}
	return min(runtime.GOMAXPROCS(0), maxShards)
}

// shard narrows read to the index-th of count disjoint sets of sources. It still sees every origin.
func shard(index, count int, read reader) reader {
	if count == 1 {
		return read
	}
	var picked []int32
	var part stretch
	return func(s *stretch) {
		picked = resized(picked, len(s.source))
		n := 0
		for i, source := range s.source {
			// Written whether or not it is kept, so that there is no branch to mispredict.
			picked[n] = int32(i)
			if (uint64(source)*0xd6e8feb86659fd93>>32)*uint64(count)>>32 == uint64(index) {
				n++
			}
		}
		timeMs, source, notes := resized(part.timeMs, n), resized(part.source, n), resized(part.notes, n)
		for to, i := range picked[:n] {
			timeMs[to], source[to], notes[to] = s.timeMs[i], s.source[i], s.notes[i]
		}
		part = stretch{s.origin, s.last, timeMs, source, notes}
		read(&part)
	}
}

// resized gives n elements to overwrite, in the memory of s if that is enough.
func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// buckets calls visit for each range [from, to) of times that shares a clock bucket. times must not fall.
func buckets(timeMs []int64, sizeMs int64, visit func(startMs int64, from, to int)) {
	for from := 0; from < len(timeMs); {
		start := floorTo(timeMs[from], sizeMs)
		n, _ := slices.BinarySearch(timeMs[from:], start+sizeMs)
		visit(start, from, from+n)
		from += n
	}
}

func floorTo(ms, sizeMs int64) int64 { return ms - (ms%sizeMs+sizeMs)%sizeMs }
