package weirctl

import (
	"context"

	"google.golang.org/protobuf/proto"

	weirv1 "example.com/weir/proto/weir/v1"
	"example.com/weir/shadow"
)

type suggestCmd struct {
	Files   []string     `arg:"" optional:"" name:"file" complete:"file" help:"Access logs to read instead of policyd's history; - is standard input."`
	Traffic trafficFlags `embed:"" group:"Rule"`
	Log     logFlags     `embed:"" group:"Access logs"`
}

func (*suggestCmd) Help() string {
	return `A suggestion is three times the 99th percentile of the windows that had traffic. With files, it needs no server.

Examples:

	weirctl suggest --route 'POST /auth/login'
	weirctl suggest access.log access.log.1.gz --route 'GET /api/**' --window 10s --exempt 10.0.0.0/8`
}

func (c *suggestCmd) Run(ctx context.Context, s *session) error {
	draft, err := (&ruleFlags{trafficFlags: c.Traffic}).defineUnlimited("")
	if err != nil {
		return err
	}
	request := &weirv1.SuggestRequest{Route: draft.Route, Host: draft.Host, WindowSec: draft.WindowSec, Exempt: draft.Exempt}
	if len(c.Files) == 0 {
		suggestion, err := s.evidence().Suggest(ctx, request)
		if err != nil {
			return err
		}
		return s.show(suggestion, func(p *printer) {
			if rule := p.suggestion(suggestion, draft); rule != nil {
				p.next("To try the limit per source, in shadow:", s.createCommand(rule))
			}
		})
	}
	log, err := s.readLogs(ctx, c.Files, c.Log)
	if err != nil {
		return err
	}
	suggestion, err := shadow.Suggest(ctx, log, request)
	if err != nil {
		return err
	}
	suggestion.Warnings = append(suggestion.Warnings, logWarnings(log, draft)...)
	return s.showWithLog(suggestion, log, func(p *printer) error {
		if rule := p.suggestion(suggestion, draft); rule != nil {
			p.next("To replay the limit per source:", s.replayCommand(c.Files, rule))
		}
		return nil
	})
}

// suggestion prints a suggestion, and returns the rule to try next; nil if there was no traffic.
func (p *printer) suggestion(g *weirv1.Suggestion, draft *weirv1.Rule) *weirv1.Rule {
	p.prosef("%s", g.Sentence)
	if g.Matched == 0 {
		p.warnings(g.Warnings)
		return nil
	}
	t := newTable("KEY BY", ">MAX/"+formatSeconds(g.WindowSec), ">P99", ">WINDOWS SAMPLED", ">WOULD REJECT", ">FROM SOURCES")
	add := func(key string, limit int32, basis *weirv1.SuggestionBasis) {
		t.add(key, number(limit), number(basis.GetP99()), number(basis.GetBuckets()), number(basis.GetAffected()), number(basis.GetSources()))
	}
	add("source", g.PerSource, g.SourceBasis)
	add("route", g.PerRoute, g.RouteBasis)
	p.section("Suggested limits, per replica", t)

	rule := proto.CloneOf(draft)
	rule.MaxRequests = g.PerSource
	if outliers := g.Outliers; outliers != nil {
		t := newTable("SOURCE", ">REQUESTS", ">SHARE")
		for _, source := range outliers.Sources {
			t.add(source.Source, number(source.Matched), percent(source.Matched, g.Matched))
		}
		p.section("Outlying sources", t)
		p.prosef("Without them: %s per source, and %s per route.", number(outliers.PerSource), number(outliers.PerRoute))
		rule.MaxRequests = outliers.PerSource
	}
	p.warnings(g.Warnings)
	p.blank()
	return rule
}
