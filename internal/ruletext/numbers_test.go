package ruletext

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPercentNeverRoundsToNoneOrAll(t *testing.T) {
	require.Equal(t, []string{"0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"},
		[]string{Percent(0, 0), Percent(1, 1e6), Percent(1, 2), Percent(1e6-1, 1e6), Percent(3, 3)})
}
