package shadow

import (
	"encoding/binary"

	"github.com/axiomhq/hyperloglog"

	"example.com/weir/authz"
)

// maxRoll is about the most sources that one reader of a scan remembers, so that a flood of addresses
// cannot exhaust memory. A table grows only past a power of two, so the limit is one too.
const maxRoll = 1 << 19

// sketch estimates distinct sources. The zero value is empty, and takes no room.
type sketch struct{ hll *hyperloglog.Sketch }

func (s *sketch) add(source authz.Source) {
	if s.hll == nil {
		s.hll = hyperloglog.NewNoSparse()
	}
	var key [8]byte
	binary.LittleEndian.PutUint64(key[:], uint64(source))
	s.hll.Insert(key[:])
}

func (s *sketch) estimate() int64 {
	if s.hll == nil {
		return 0
	}
	return int64(s.hll.Estimate())
}

// roll is a table that can forget its lightest sources. Until it does, it is exact. After that a heavy
// source is still there, short of at most a few early requests, and the number of sources is an estimate.
type roll[V any] struct {
	table[V]
	forgotten sketch
}

func (r *roll[V]) thin(weight func(V) int64) {
	r.table.thin(weight, func(source authz.Source, _ V) { r.forgotten.add(source) })
}

// thin takes out the lighter half, and any others of the median's weight.
func (t *table[V]) thin(weight func(V) int64, out func(authz.Source, V)) {
	var weights histogram
	for _, value := range t.all() {
		weights.add(weight(value))
	}
	median := weights.percentile(50)
	var kept []slot[V]
	for source, value := range t.all() {
		if weight(value) > median {
			kept = append(kept, slot[V]{source, value})
		} else {
			out(source, value)
		}
	}
	t.reset()
	for _, s := range kept {
		*t.at(s.source) = s.value
	}
}

func (r *roll[V]) exact() bool { return r.forgotten.hll == nil }

// distinct counts the sources ever seen.
func (r *roll[V]) distinct() int64 {
	if r.exact() {
		return int64(r.len)
	}
	for source := range r.all() {
		r.forgotten.add(source)
	}
	return r.forgotten.estimate()
}
