package shadow

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

// maxAutomaticLimits bounds the points of a curve that picks its own limits, since each is a replay.
const maxAutomaticLimits = 12

// Curve replays a rule at each of several limits. It takes one scan, and one more if it has to pick
// the limits, or two more if their windows overflow. An invalid request is an *authz.FieldError.
func Curve(ctx context.Context, history History, request *weirv1.GetCurveRequest) (*weirv1.Curve, error) {
	rule, limits, err := parseCurve(request)
	if err != nil {
		return nil, err
	}
	var t *trial
	var c *census
	prepare := func(peaks *peaks) []reader {
		slices.Sort(limits)
		limits = slices.Compact(limits)
		t = newTrial(rule, request.GetRule().GetSinceVersion(), peaks, limits...)
		if peaks != nil {
			return t.readers() // The profile's census is of these same requests.
		}
		c = &census{}
		return append(t.readers(), c.read)
	}
	given := len(request.GetLimits()) > 0
	if given {
		err = scan(ctx, history, rule, nil, prepare(nil)...)
	}
	// With a profile, only the sources that can exceed a limit need windows.
	if !given || err == nil && t.evicted() {
		var p *profile
		if p, err = profileOf(ctx, history, rule, 1); err != nil {
			return nil, err
		}
		if c = &p.census; !given {
			limits = append(limits, automaticLimits(p.load.sizes(rule.KeyBy))...)
		}
		err = p.rescan(ctx, prepare)
	}
	if err != nil {
		return nil, err
	}
	return &weirv1.Curve{Matched: c.matched, TotalSources: c.sources(), Points: t.points()}, nil
}

// CheckCurve returns the error that Curve would give for an invalid request, without reading history.
func CheckCurve(request *weirv1.GetCurveRequest) error {
	_, _, err := parseCurve(request)
	return err
}

func parseCurve(request *weirv1.GetCurveRequest) (*authz.Rule, []int32, error) {
	spec, limits := &weirv1.Rule{}, slices.Clone(request.GetLimits())
	proto.Merge(spec, request.GetRule())
	if own := spec.GetMaxRequests(); own != 0 && !slices.Contains(limits, own) {
		limits = append(limits, own)
	}
	spec.MaxRequests = cmp.Or(spec.GetMaxRequests(), 1)
	rule, err := authz.NewRule(spec)
	if err != nil {
		return nil, nil, err
	}
	if len(limits) > MaxCurvePoints {
		return nil, nil, &authz.FieldError{
			Field: "limits", Value: fmt.Sprint(len(limits), " entries"),
			Problem: fmt.Sprintf("must be at most %d, counting the rule's own", MaxCurvePoints),
		}
	}
	for _, limit := range limits {
		if err := authz.CheckRange("limits", int64(limit), 1, authz.MaxRequestsLimit); err != nil {
			return nil, nil, err
		}
	}
	return rule, limits, nil
}

// automaticLimits picks round numbers from the median bucket to one that affects nothing: a sliding
// window overlaps two buckets, so it holds at most twice the largest.
func automaticLimits(sizes *histogram) []int32 {
	if sizes.total == 0 {
		return nil
	}
	lowest, highest := sizes.percentile(50), min(2*sizes.percentile(100), authz.MaxRequestsLimit)
	var limits []int32
	for _, tenths := range [][]int64{{10, 15, 20, 30, 40, 50, 60, 80}, {10, 20, 30, 50}, {10, 20, 50}, {10, 30}, {10}} {
		if limits = roundNumbers(tenths, lowest, highest); len(limits) <= maxAutomaticLimits {
			break
		}
	}
	return limits
}

// roundNumbers lists the whole numbers that are one of tenths times a power of ten, from the last
// at or below lowest to the first at or above highest.
func roundNumbers(tenths []int64, lowest, highest int64) []int32 {
	var numbers []int32
	for scale := int64(1); ; scale *= 10 {
		for _, tenth := range tenths {
			n := tenth * scale / 10
			if n <= lowest {
				numbers = numbers[:0]
			}
			if numbers = slices.Compact(append(numbers, int32(n))); n >= highest {
				return numbers
			}
		}
	}
}
