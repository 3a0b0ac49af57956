package extauthz

import (
	"context"

	"example.com/weir/authz"
)

// Checker returns a function that checks a request from one of many sources, as the gRPC handler would.
func (s *Service) Checker() func(source uint32) {
	c := &call{message: get("192.0.2.1", "/api/v1/shop/items/48213?page=2", map[string]string{"user-agent": "curl"})}
	return func(source uint32) {
		c.request.Decode(c.message)
		s.describe(c)
		c.entry.Source = 1<<32 | authz.Source(source)
		policy, _ := s.decide(c)
		s.act(context.Background(), c, policy)
	}
}

// LockedPart returns a function that does only the part of a check that holds the lock.
func (s *Service) LockedPart() func(source uint32) {
	c := &call{entry: Entry{Target: []byte(authz.NewTarget("GET", "", "/api/v1/shop/items/48213"))}}
	policy := s.current.Load()
	c.matches = policy.policy.Match(nil, c.entry.Target, 1<<32)
	now := s.config.NowMs()
	return func(source uint32) {
		c.entry.Source = 1<<32 | authz.Source(source)
		s.judge(c, policy, now)
	}
}
