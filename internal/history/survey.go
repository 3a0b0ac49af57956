package history

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/axiomhq/hyperloglog"

	"example.com/weir/authz"
	"example.com/weir/internal/history/block"
	"example.com/weir/internal/history/routetree"
	storagev1 "example.com/weir/proto/weir/storage/v1"
	weirv1 "example.com/weir/proto/weir/v1"
	"example.com/weir/shadow"
)

// survey reads all history twice: to find the routes, and to measure them.
func (t *txn) survey() (*storagev1.Catalogue, error) {
	blocks, err := t.readable()
	if err != nil {
		return nil, err
	}
	catalogue := &storagev1.Catalogue{Version: t.version}
	var tree routetree.Tree
	if err := t.walk(blocks, block.Filter{}, func(_ int, d *block.Decoder) error {
		catalogue.Requests += int64(len(d.TimeMs))
		addTargets(&tree, d)
		return nil
	}); err != nil {
		return nil, err
	}
	routes := tree.Routes(MaxRoutes)
	m := &meter{matcher: authz.NewMatcher(routes)}
	for range routes {
		m.tallies = append(m.tallies, &tally{sources: hyperloglog.NewNoSparse(), perSource: map[int64]int64{}, perRoute: map[int64]int64{}})
	}
	if err := t.walk(blocks, block.Filter{}, func(i int, d *block.Decoder) error {
		m.add(blocks[i].run, d)
		return nil
	}); err != nil {
		return nil, err
	}
	m.closeMinute()
	for i, tally := range m.tallies {
		if tally.requests > 0 {
			catalogue.Routes = append(catalogue.Routes, &weirv1.RouteSummary{
				Route: routes[i].String(), Requests: tally.requests, Sources: min(int64(tally.sources.Estimate()), tally.requests),
				PerSource: shadow.SuggestedLimit(authz.BySource, tally.perSource), PerRoute: shadow.SuggestedLimit(authz.ByRoute, tally.perRoute),
			})
		}
	}
	slices.SortStableFunc(catalogue.Routes, func(a, b *weirv1.RouteSummary) int { return cmp.Compare(b.Requests, a.Requests) })
	return catalogue, nil
}

func addTargets(tree *routetree.Tree, d *block.Decoder) {
	counts := make([]int64, len(d.Targets))
	for i := range d.TimeMs {
		counts[d.TargetIndex(i)]++
	}
	for i, n := range counts {
		if n > 0 {
			tree.Add(d.Targets[i], n)
		}
	}
}

// tally measures one route.
type tally struct {
	// Of the requests for which this is the narrowest route.
	requests int64
	sources  *hyperloglog.Sketch
	// Of all that it matches: how many minutes had each count of requests.
	perSource, perRoute map[int64]int64
	thisMinute          []authz.Source
}

// meter feeds tallies, one clock minute of one run at a time.
type meter struct {
	matcher     *authz.Matcher
	tallies     []*tally
	run, minute int64
	active      []*tally // Those with requests in this minute.
}

func (m *meter) add(run int64, d *block.Decoder) {
	matches := make([][]int32, len(d.Targets))
	for i, target := range d.Targets {
		matches[i] = m.matcher.Match(nil, []byte(target))
	}
	key := make([]byte, 8)
	for i, source := range d.Source {
		if minute := d.TimeMs[i] / time.Minute.Milliseconds(); minute != m.minute || run != m.run {
			m.closeMinute()
			m.run, m.minute = run, minute
		}
		for n, route := range matches[d.TargetIndex(i)] {
			t := m.tallies[route]
			if t.thisMinute = append(t.thisMinute, source); len(t.thisMinute) == 1 {
				m.active = append(m.active, t)
			}
			if n > 0 {
				continue
			}
			if t.requests++; source != authz.NoSource {
				binary.LittleEndian.PutUint64(key, uint64(source))
				t.sources.Insert(key)
			}
		}
	}
}

func (m *meter) closeMinute() {
	for _, t := range m.active {
		t.perRoute[int64(len(t.thisMinute))]++
		slices.Sort(t.thisMinute)
		var once int64 // Most sources come once, and are worth keeping away from the map.
		for rest := t.thisMinute; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n] == rest[0] {
				n++
			}
			switch {
			case rest[0] == authz.NoSource:
			case n == 1:
				once++
			default:
				t.perSource[int64(n)]++
			}
			rest = rest[n:]
		}
		t.perSource[1] += once
		t.thisMinute = t.thisMinute[:0]
	}
	m.active = m.active[:0]
}
