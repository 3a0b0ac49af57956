package ruletext_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/weir/authz"
	"example.com/weir/internal/ruletext"
	weirv1 "example.com/weir/proto/weir/v1"
)

// FuzzFields holds that a flag or an input is refused by name, or is read back as it is shown.
func FuzzFields(f *testing.F) {
	for _, seed := range []string{"1,000", "1h30m", "1.5h", "10 minutes", "250ms", "9223372036854775807d", "10.0.0.0/8, ::1", "POST /a/{id}", "Block"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, field := range ruletext.Fields {
			rule, again := &weirv1.Rule{}, &weirv1.Rule{}
			if err := field.Set(rule, text); err != nil {
				var refused *authz.FieldError
				require.ErrorAs(t, err, &refused, field.Key)
				continue
			}
			require.GreaterOrEqual(t, min(rule.MaxRequests, rule.WindowSec, rule.DelayMs, rule.BlockSec), int32(0), field.Key)
			require.NoError(t, field.Set(again, field.Get(rule)), field.Key)
			require.Equal(t, field.Get(rule), field.Get(again), field.Key)
		}
	})
}
