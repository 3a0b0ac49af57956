package shadow

import (
	"context"
	"errors"

	"example.com/weir/authz"
)

// profile is a first scan of a route, from which the limits for a second are chosen.
type profile struct {
	rule   *authz.Rule
	census census
	load   *load
	pinned *pinned
}

func profileOf(ctx context.Context, history History, rule *authz.Rule, leastLimit int64) (*profile, error) {
	p := &profile{rule: rule, load: newLoad(rule, leastLimit), pinned: &pinned{History: history}}
	if err := scan(ctx, p.pinned, rule, nil, p.census.read, p.load.read); err != nil {
		return nil, err
	}
	p.load.finish()
	return p, nil
}

// rescan shows the same requests to the readers that prepare returns, which may then rely on the
// peaks. If that cannot be done, it calls prepare (again) with nil and scans history as it now is.
func (p *profile) rescan(ctx context.Context, prepare func(*peaks) []reader) error {
	if !p.load.irregular && !p.load.overflowed {
		if err := scan(ctx, p.pinned, p.rule, nil, prepare(&p.load.peaks)...); !errors.Is(err, errChanged) {
			return err
		}
	}
	return scan(ctx, p.pinned.History, p.rule, nil, prepare(nil)...)
}

var errChanged = errors.New("history changed between two scans")

// pinned is a History whose later scans stop each run where the first one did. They end with
// errChanged if what came before that point has changed, as by an import or by retention.
type pinned struct {
	History
	first map[int64]fingerprint
}

type fingerprint struct {
	requests int
	sum      uint64
}

func (p *pinned) Scan(ctx context.Context, route authz.Route, visit func(*Block) error) error {
	seen := map[int64]fingerprint{}
	err := p.History.Scan(ctx, route, func(whole *Block) error {
		block, f := *whole, seen[whole.Origin.Run]
		if p.first != nil {
			n := min(len(block.TimeMs), p.first[block.Origin.Run].requests-f.requests)
			if block.TimeMs, block.Source = block.TimeMs[:n], block.Source[:n]; block.Verdict != nil {
				block.Verdict = block.Verdict[:n]
			}
		}
		f.requests += len(block.TimeMs)
		for i, timeMs := range block.TimeMs {
			f.sum += mix(uint64(timeMs)<<20 ^ uint64(block.Source[i]))
		}
		seen[block.Origin.Run] = f
		return visit(&block)
	})
	if err != nil {
		return err
	}
	if p.first == nil {
		p.first = seen
	}
	for run, f := range p.first {
		if seen[run] != f {
			return errChanged
		}
	}
	return nil
}
