// Package rulespec holds what policyd and weirctl must agree on about a rule's definition.
package rulespec

import (
	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

// MaxRules keeps a policy small enough for every extauthz to fetch.
const MaxRules = 20_000

// Tidy checks a rule and returns its definition alone, as it is stored: with the defaults filled
// in, and in one spelling. The name may be empty. An error is an *authz.FieldError.
func Tidy(spec *weirv1.Rule) (*weirv1.Rule, error) {
	r, err := authz.NewRule(spec)
	if err != nil {
		return nil, err
	}
	return &weirv1.Rule{
		Name: r.Name, Route: r.Route.String(), Host: r.Route.Host(), MaxRequests: r.MaxRequests, WindowSec: r.WindowSec,
		KeyBy: string(r.KeyBy), Action: r.Action.String(), DelayMs: r.DelayMs, BlockSec: r.BlockSec, Exempt: r.Exempt.Strings(),
	}, nil
}
