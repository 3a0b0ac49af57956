package shadow

import (
	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

// Ranking finds the busiest sources, in the bounded memory of a report. The zero value is empty.
type Ranking struct{ census census }

// Add counts a request from each of sources.
func (r *Ranking) Add(sources []authz.Source) { r.census.read(&stretch{source: sources}) }

// Top lists up to n sources, busiest first, by their addresses or their names. Unless the counts are
// exact, each may be short of a few requests.
func (r *Ranking) Top(n int, names map[authz.Source]string) (sources []*weirv1.BusySource, exact bool) {
	coverage := Coverage{Names: names}
	for _, s := range r.census.heaviest(n, &authz.Rule{}) {
		sources = append(sources, &weirv1.BusySource{Source: coverage.name(s.source), Requests: s.value})
	}
	return sources, r.census.exact()
}
