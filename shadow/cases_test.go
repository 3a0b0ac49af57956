package shadow_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/weir/authz"
	"example.com/weir/authz/authztest"
	weirv1 "example.com/weir/proto/weir/v1"
	"example.com/weir/shadow"
)

// The cases' answers are recorded as the live marks, so that agreement checks every request.
func TestWindowCases(t *testing.T) {
	for _, c := range authztest.Windows(t) {
		t.Run(c.Name, func(t *testing.T) {
			history, over := &memory{coverage: shadow.Coverage{FromMs: noon, ToMs: noon}}, map[string]int64{}
			for _, r := range c.Requests {
				var verdict authz.Verdict
				for i, rule := range c.Rules {
					if slices.Contains(r.Over, rule.Name) {
						parsed, err := authz.NewRule(rule.Spec(int64(i + 1)))
						require.NoError(t, err)
						verdict.Marks = append(verdict.Marks, authz.Mark{RuleID: parsed.ID, Revision: 1, Action: parsed.Action, Enforced: rule.Enforced})
						over[rule.Name]++
					}
				}
				source := authz.SourceOf(authz.ParseAddr([]byte(r.Source)))
				history.requests = append(history.requests, request{shadow.Origin{Run: 1, PolicyVersion: 1}, noon + r.AtMs, source, login, verdict})
			}
			for i, rule := range c.Rules {
				spec := rule.Spec(int64(i + 1))
				spec.SinceVersion = 1
				got := report(t, history, spec)
				require.Equal(t, over[rule.Name], got.GetAffected(), rule.Name)
				require.Equal(t, shadow.Agree, got.GetLive().GetAgreement(), rule.Name)
			}
		})
	}
}

func TestRouteCases(t *testing.T) {
	for _, c := range authztest.Routes(t) {
		history := lastWeek()
		history.requests = []request{{timeMs: noon, source: client(1), target: authz.NewTarget(c.Method, "", c.Path)}}
		got := report(t, history, &weirv1.Rule{Route: c.Route, MaxRequests: 1})
		require.Equal(t, c.Matches, got.GetMatched() == 1, "%+v", c)
	}
}
