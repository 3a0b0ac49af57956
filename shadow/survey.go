package shadow

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"

	"example.com/weir/authz"
)

const (
	// maxVisits bounds each sample of visits. Smaller histories are looked at whole.
	maxVisits = 1 << 15
	visitMs   = 60_000
)

// survey learns which runs served a route, and how its sources were routed among them.
type survey struct {
	sinceVersion int64
	runs         map[int64]*service
	ipv4, ipv6   sample
}

// service is one run's requests on the route.
type service struct {
	all, live span
	// unloadedMs is the time of the last request before the revision was first loaded.
	unloadedMs int64
}

// visit is one source's requests in one clock minute.
type visit struct {
	source  authz.Source
	startMs int64
}

func (v visit) hash() uint64 { return mix(mix(uint64(v.source)) ^ uint64(v.startMs)) }

type visitOnRun struct {
	visit
	run int64
}

// sample counts the requests of the visits whose hash is at most threshold, which halves whenever
// there are too many. A visit is in or out on all runs alike, in whatever order they are read.
type sample struct {
	threshold uint64
	requests  map[visitOnRun]int64
}

func newSurvey(sinceVersion int64) *survey {
	return &survey{
		sinceVersion: sinceVersion, runs: map[int64]*service{},
		ipv4: sample{math.MaxUint64, map[visitOnRun]int64{}},
		ipv6: sample{math.MaxUint64, map[visitOnRun]int64{}},
	}
}

func (v *survey) read(s *stretch) {
	requests := spanOf(s.timeMs)
	if requests.count == 0 {
		return
	}
	run := v.runs[s.origin.Run]
	if run == nil {
		run = &service{}
		v.runs[s.origin.Run] = run
	}
	run.all.add(requests)
	if loadedBy(s.origin, v.sinceVersion) {
		run.live.add(requests)
	} else if run.live.count == 0 {
		run.unloadedMs = requests.lastMs
	}
	if s.origin.Run == ImportedRun {
		return
	}
	buckets(s.timeMs, visitMs, func(startMs int64, from, to int) {
		for _, source := range s.source[from:to] {
			family := &v.ipv4
			if source > lastIPv4 {
				family = &v.ipv6
			}
			if key := (visit{source, startMs}); key.hash() <= family.threshold {
				family.count(visitOnRun{key, s.origin.Run})
			}
		}
	})
}

// lastIPv4 divides a replica's sources: all above it are IPv6 networks.
var lastIPv4 = authz.SourceOf(netip.AddrFrom4([4]byte{255, 255, 255, 255}))

func (s *sample) count(key visitOnRun) {
	s.requests[key]++
	if len(s.requests) > maxVisits {
		s.threshold /= 2
		maps.DeleteFunc(s.requests, func(key visitOnRun, _ int64) bool { return key.hash() > s.threshold })
	}
}

// totals gives the route's requests, and those decided with the revision loaded.
func (v *survey) totals() (all, live span) {
	for _, run := range v.runs {
		all.add(run.all)
		live.add(run.live)
	}
	return all, live
}

// replicas is the most replicas that served the route at once. Imported logs count as one.
func (v *survey) replicas() int {
	return max(v.concurrent(slices.Collect(maps.Keys(v.runs))), 1)
}

// concurrent is the most of the given runs whose service overlapped, so a restart counts once.
func (v *survey) concurrent(runs []int64) int {
	type edge struct{ timeMs, change int64 }
	var edges []edge
	for _, run := range runs {
		if run != ImportedRun {
			edges = append(edges, edge{v.runs[run].all.firstMs, +1}, edge{v.runs[run].all.lastMs, -1})
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.timeMs, b.timeMs), cmp.Compare(b.change, a.change)) })
	var now, most int64
	for _, e := range edges {
		now += e.change
		most = max(most, now)
	}
	return int(most)
}

// spread describes the sampled visits of more than one request.
type spread struct {
	visits, split int64 // All of them, and those that reached several replicas.
	replicas      int   // The most that one visit reached.
	// escaped is the heaviest split visit that sent more than the limit, if any did.
	escaped slot[int64]
}

func (v *survey) spread(family *sample, rule *authz.Rule) spread {
	runs, requests := map[visit][]int64{}, map[visit]int64{}
	for key, n := range family.requests {
		if rule.Applies(key.source) {
			runs[key.visit] = append(runs[key.visit], key.run)
			requests[key.visit] += n
		}
	}
	var s spread
	for key, n := range requests {
		if n < 2 {
			continue
		}
		s.visits++
		replicas := v.concurrent(runs[key])
		if replicas < 2 {
			continue
		}
		s.split++
		s.replicas = max(s.replicas, replicas)
		overLimit := n*int64(min(rule.WindowSec, visitMs/1000)) > int64(rule.MaxRequests)*visitMs/1000
		if overLimit && (n > s.escaped.value || n == s.escaped.value && key.source < s.escaped.source) {
			s.escaped = slot[int64]{key.source, n}
		}
	}
	return s
}
