package panel

import (
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/weir/internal/panel/chart"
	"example.com/weir/internal/ruletext"
	weirv1 "example.com/weir/proto/weir/v1"
)

const (
	// enforcedShown is how many enforced rules the overview lists, those that end soonest first.
	enforcedShown = 10
	// routesAsked is the most that the API gives.
	routesAsked = 1000
)

var spanRange = ruletext.DurationRange{Unit: time.Second, Lowest: time.Minute, Highest: 7 * 24 * time.Hour}

func (v *visit) overviewPage() error {
	all, err := v.rules.ListRules(v.ctx, &weirv1.ListRulesRequest{})
	if err != nil {
		return err
	}
	enforced := slices.DeleteFunc(slices.Clone(all.GetRules()), func(rule *weirv1.Rule) bool { return rule.GetEnforceUntil() == nil })
	slices.SortStableFunc(enforced, func(a, b *weirv1.Rule) int { return a.GetEnforceUntil().AsTime().Compare(b.GetEnforceUntil().AsTime()) })
	v.Form.fill("span", "7d")
	return v.page("overview", "Overview", struct {
		Enforced       []*weirv1.Rule
		More, InShadow int64
	}{enforced[:min(len(enforced), enforcedShown)], int64(max(len(enforced)-enforcedShown, 0)), int64(len(all.GetRules()) - len(enforced))})
}

func (v *visit) trafficPart() error {
	v.Form.fill("span", "7d")
	span, err := spanRange.Parse("span", v.Form.Get("span"))
	if err != nil {
		return err
	}
	overview, err := v.traffic.GetOverview(v.ctx, &weirv1.GetOverviewRequest{SpanSec: span})
	if err != nil {
		return err
	}
	return v.render("traffic", struct {
		*weirv1.Overview
		Chart chart.Chart
	}{overview, trafficChart(overview)})
}

func (v *visit) routesPage() error { return v.page("routes", "Routes", nil) }

func (v *visit) routesPart() error {
	catalogue, err := v.traffic.ListRoutes(v.ctx, &weirv1.ListRoutesRequest{Limit: routesAsked, Uncovered: v.Form.Get("show") == "uncovered"})
	if err != nil {
		return err
	}
	var busiest int64
	for _, route := range catalogue.GetRoutes() {
		busiest = max(busiest, route.GetRequests())
	}
	page, err := paginate(v, "/routes", catalogue.GetRoutes(), (*weirv1.RouteSummary).GetRoute)
	if err != nil {
		return err
	}
	return v.render("route-list", struct {
		*weirv1.ListRoutesResponse
		Page    listPage[*weirv1.RouteSummary]
		Busiest int64
	}{catalogue, page, busiest})
}

func (v *visit) eventsPage() error { return v.page("events", "Events", nil) }

func (v *visit) eventsPart() error {
	from, fromErr := v.Form.time("from")
	to, toErr := v.Form.time("to")
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	if to != nil {
		to.Nanos = int32(time.Second - 1) // The whole of its second.
	}
	events, err := v.traffic.ListEvents(v.ctx, &weirv1.ListEventsRequest{
		Route: v.Form.Get("route"), Source: v.Form.Get("source"), Rule: strings.TrimSpace(v.Form.Get("rule")), Outcome: v.Form.Get("outcome"),
		From: from, To: to, PageToken: v.Form.Get("pageToken"),
	})
	if err != nil {
		return err
	}
	return v.render("event-list", events)
}
