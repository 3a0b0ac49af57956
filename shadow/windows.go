package shadow

import "example.com/weir/authz"

// windowBudget is the memory for one run's windows in a replay, over all shards and limits. It is twice
// what a replica has by default for all its rules.
const windowBudget = 256 << 20

// fleet holds a rule's windows on each run, and empties them when the run's own were empty: at its
// start, when it loaded the revision, and when it dropped all windows.
type fleet struct {
	rule         *authz.Rule
	sinceVersion int64 // 0 for a rule that no replica has loaded.
	budget       int64
	runs         map[int64]*windows
	evicted      int64
}

type windows struct {
	limiter *authz.Limiter
	epoch   int32
	loaded  bool
}

// newFleet makes one of as many fleets as shares says, which divide the budget.
func newFleet(rule *authz.Rule, sinceVersion int64, shares int) *fleet {
	return &fleet{rule: rule, sinceVersion: sinceVersion, budget: windowBudget / int64(shares), runs: map[int64]*windows{}}
}

// loadedBy reports whether origin judged by the revision that came with sinceVersion.
func loadedBy(origin Origin, sinceVersion int64) bool {
	return sinceVersion > 0 && origin.PolicyVersion >= sinceVersion
}

// replay calls judge with the limiter for s, and frees it if the run ends there.
func (f *fleet) replay(s *stretch, judge func(*authz.Limiter)) {
	if len(s.timeMs) > 0 {
		w, loaded := f.runs[s.origin.Run], loadedBy(s.origin, f.sinceVersion)
		if w == nil {
			w = &windows{limiter: authz.NewLimiter(f.rule, f.budget)}
			f.runs[s.origin.Run] = w
		} else if s.origin.Epoch != w.epoch || loaded && !w.loaded {
			w.limiter.Reset()
		}
		w.epoch, w.loaded = s.origin.Epoch, loaded
		before := w.limiter.Evicted()
		judge(w.limiter)
		f.evicted += w.limiter.Evicted() - before
	}
	if s.last {
		delete(f.runs, s.origin.Run)
	}
}
