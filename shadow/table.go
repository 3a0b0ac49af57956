package shadow

import (
	"iter"
	"math/bits"
	"math/rand/v2"

	"example.com/weir/authz"
)

// table maps sources to values. It is looked up once per request, where a Go map would cost more
// than the judgement itself. It cannot hold authz.NoSource. The zero value is empty.
type table[V any] struct {
	slots []slot[V]
	len   int
	seed  uint64 // Random, since clients choose their addresses.
}

type slot[V any] struct {
	source authz.Source
	value  V
}

const minTableSlots = 16

func mix(x uint64) uint64 {
	hi, lo := bits.Mul64(x, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

// at returns the value of source, adding a zero if there is none. It is valid until the next call.
func (t *table[V]) at(source authz.Source) *V {
	if t.len*8 >= len(t.slots)*5 {
		t.grow()
	}
	s := t.probe(source)
	if s.source == authz.NoSource {
		s.source = source
		t.len++
	}
	return &s.value
}

// get returns the value of source, or a zero.
func (t *table[V]) get(source authz.Source) (value V) {
	if t.len > 0 {
		value = t.probe(source).value
	}
	return value
}

func (t *table[V]) probe(source authz.Source) *slot[V] {
	for i := mix(uint64(source) ^ t.seed); ; i++ {
		if s := &t.slots[i&uint64(len(t.slots)-1)]; s.source == source || s.source == authz.NoSource {
			return s
		}
	}
}

func (t *table[V]) grow() {
	old := t.slots
	t.slots, t.seed = make([]slot[V], max(2*len(old), minTableSlots)), rand.Uint64()
	for _, s := range old {
		if s.source != authz.NoSource {
			*t.probe(s.source) = s
		}
	}
}

func (t *table[V]) all() iter.Seq2[authz.Source, V] {
	return func(yield func(authz.Source, V) bool) {
		for i := range t.slots {
			if s := &t.slots[i]; s.source != authz.NoSource && !yield(s.source, s.value) {
				return
			}
		}
	}
}

// reset empties the table, and keeps its memory only if that was well used.
func (t *table[V]) reset() {
	if len(t.slots) > max(8*t.len, minTableSlots) {
		t.slots = nil
	}
	clear(t.slots)
	t.len = 0
}
