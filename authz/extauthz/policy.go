package extauthz

import (
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/weir/authz"
)

// snapshot is all that a check needs of one policy, so that its parts cannot disagree.
type snapshot struct {
	version int64
	policy  *authz.Policy
	rules   []*ruleState // By index of grant.
	byRule  map[*authz.Rule]*ruleState
}

// ruleState is built on first use, which keeps an update of many rules cheap.
type ruleState struct {
	shadow, enforced func() *standing
}

type standing struct {
	*ruleAnswers
	exceeded prometheus.Counter
}

func (s *Service) newRuleState(rule *authz.Rule) *ruleState {
	in := func(enforced bool) func() *standing {
		return sync.OnceValue(func() *standing {
			exceeded := s.metrics.exceeded.WithLabelValues(rule.Name, rule.Action.String(), strconv.FormatBool(enforced))
			return &standing{newRuleAnswers(rule, enforced), exceeded}
		})
	}
	return &ruleState{in(false), in(true)}
}

func (r *ruleState) standing(enforced bool) *standing {
	if enforced {
		return r.enforced()
	}
	return r.shadow()
}

// SetPolicy replaces the rules. A rule keeps its windows if the same *authz.Rule is passed again.
// Checks wait only for the switch, not for the compiling. Calls must not overlap.
func (s *Service) SetPolicy(version int64, grants []authz.Grant) {
	old := s.current.Load()
	next := &snapshot{
		version: version,
		policy:  authz.NewPolicy(old.policy, grants),
		rules:   make([]*ruleState, len(grants)),
		byRule:  make(map[*authz.Rule]*ruleState, len(grants)),
	}
	for i, grant := range grants {
		state := old.byRule[grant.Rule]
		if state == nil {
			state = s.newRuleState(grant.Rule)
		}
		next.rules[i], next.byRule[grant.Rule] = state, state
	}
	// Before the switch, since a new revision takes up the same labels.
	for rule := range old.byRule {
		if next.byRule[rule] == nil {
			s.metrics.exceeded.DeleteLabelValues(rule.Name, rule.Action.String(), "false")
			s.metrics.exceeded.DeleteLabelValues(rule.Name, rule.Action.String(), "true")
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.engine.Install(next.policy)
	s.current.Store(next)
	if version != old.version {
		s.config.Journal.PolicyChanged(version)
	}
}
