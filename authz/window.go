package authz

// counter is a rule as its windows see it. Its two methods are the whole of Weir's counting:
// the live Engine and replay's Limiter both go through them.
type counter struct {
	rule     *Rule
	slot     uint32
	limit    uint32
	windowMs uint32
	blockMs  uint32 // Nonzero for a block rule.
	byRoute  bool
	exempts  bool
}

func newCounter(rule *Rule, slot uint32) counter {
	return counter{
		rule:     rule,
		slot:     slot,
		limit:    uint32(rule.MaxRequests),
		windowMs: uint32(rule.WindowSec) * 1000,
		blockMs:  uint32(rule.BlockSec) * 1000,
		byRoute:  rule.KeyBy == ByRoute,
		exempts:  len(rule.Exempt) > 0,
	}
}

// applies is Rule.Applies, without reading the rule in the usual case.
func (c *counter) applies(source Source) bool {
	return source != NoSource && !c.exempts || c.rule.Applies(source)
}

func (c *counter) key(source Source) Source {
	if c.byRoute {
		return NoSource
	}
	return source
}

// judge reports whether a request at now is over the rule, and starts a cooldown if one is due. It
// returns the key's entry, if there is one, for count.
func (c *counter) judge(t *table, key Source, now int64) (e *entry, over bool) {
	if e = t.find(c.slot, key); e == nil {
		return nil, false
	}
	at := uint32(now)
	e.seen = at
	if e.idleAt <= now {
		t.dropHits(e)
		e.cooling, e.over = false, false
		return e, false
	}
	// Reading the oldest hit can miss the cache, so expired hits stay until they could decide the
	// request or would cost a chunk.
	if e.count >= c.limit || e.needsChunk() {
		for e.count > 0 && at-t.oldest(e) >= c.windowMs {
			t.pop(e)
		}
	}
	e.cooling = e.cooling && int32(e.until-at) > 0
	if e.count >= c.limit && c.blockMs > 0 && !e.cooling {
		e.cooling, e.until = true, at+c.blockMs
		e.idleAt = max(e.idleAt, now+int64(c.blockMs))
	}
	over = e.cooling || e.count >= c.limit
	e.over = e.over || over
	return e, over
}

// count adds a judged request to its window, if the rule counts it: a block rule counts every
// attempt, and any other only a request that is neither over it nor refused.
func (c *counter) count(t *table, key Source, e *entry, now int64, overOrRefused bool) {
	if overOrRefused && c.blockMs == 0 {
		return
	}
	// Making room, here or for another rule of this request, may take the entry away.
	owned := func() bool { return e != nil && e.slot == c.slot && e.key == key }
	if !owned() {
		t.sweepForInsert(now)
		t.makeRoom(now, true)
	} else {
		if e.count >= c.limit {
			t.pop(e) // Only the latest limit hits can decide anything.
		}
		e.idleAt = max(e.idleAt, now+int64(c.windowMs))
		if e.needsChunk() {
			t.makeRoom(now, false)
		}
	}
	if !owned() {
		e = t.insert(c.slot, key)
		e.idleAt, e.seen = now+int64(c.windowMs), uint32(now)
	}
	t.push(e, uint32(now))
}

// wait is how long until a request from key would not be over the rule's window.
func (c *counter) wait(t *table, key Source, now int64) int64 {
	e := t.find(c.slot, key)
	if e == nil || e.count < c.limit {
		return 0
	}
	return max(int64(c.windowMs)-int64(uint32(now)-t.oldest(e)), 0)
}
