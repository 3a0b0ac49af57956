package weirctl

import (
	"context"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	weirv1 "example.com/weir/proto/weir/v1"
)

// exportedRule is a definition, with none of the state that the server keeps.
type exportedRule struct {
	Name        string   `json:"name" yaml:"name"`
	Route       string   `json:"route" yaml:"route"`
	Host        string   `json:"host,omitempty" yaml:"host,omitempty"`
	MaxRequests int32    `json:"maxRequests" yaml:"maxRequests"`
	WindowSec   int32    `json:"windowSec" yaml:"windowSec"`
	KeyBy       string   `json:"keyBy" yaml:"keyBy"`
	Action      string   `json:"action" yaml:"action"`
	DelayMs     int32    `json:"delayMs,omitempty" yaml:"delayMs,omitempty"`
	BlockSec    int32    `json:"blockSec,omitempty" yaml:"blockSec,omitempty"`
	Exempt      []string `json:"exempt,omitempty" yaml:"exempt,omitempty"`
}

type exportCmd struct {
	Names []string `arg:"" optional:"" name:"name" complete:"rule" help:"The rules to export. The default is all."`
}

func (*exportCmd) Help() string {
	return `Writes definitions only, never enforcement. Applying the output changes nothing.

Examples:

	weirctl export > rules.yaml
	weirctl export login search`
}

func (c *exportCmd) Run(ctx context.Context, s *session) error {
	rules, err := c.fetch(ctx, s)
	if err != nil {
		return err
	}
	return s.export(rules)
}

// export prints rules as a file for apply, by name.
func (s *session) export(rules []*weirv1.Rule) error {
	slices.SortFunc(rules, func(a, b *weirv1.Rule) int { return strings.Compare(a.Name, b.Name) })
	file := map[string][]exportedRule{"rules": {}}
	for _, r := range slices.CompactFunc(rules, func(a, b *weirv1.Rule) bool { return a.Name == b.Name }) {
		file["rules"] = append(file["rules"], exportedRule{r.Name, r.Route, r.Host, r.MaxRequests, r.WindowSec, r.KeyBy, r.Action, r.DelayMs, r.BlockSec, r.Exempt})
	}
	if s.JSON {
		return s.out.value(file)
	}
	// The encoder writes control characters as escapes.
	encoder := yaml.NewEncoder(s.out.w)
	encoder.SetIndent(2)
	if err := encoder.Encode(file); err != nil {
		return err
	}
	return encoder.Close()
}

func (c *exportCmd) fetch(ctx context.Context, s *session) ([]*weirv1.Rule, error) {
	if len(c.Names) == 0 {
		list, err := s.rules().ListRules(ctx, &weirv1.ListRulesRequest{})
		return list.GetRules(), err
	}
	var rules []*weirv1.Rule
	for _, name := range c.Names {
		rule, err := s.rules().GetRule(ctx, &weirv1.GetRuleRequest{Name: name})
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}
