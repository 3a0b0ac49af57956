package ruletext

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// Number groups digits by three.
func Number[T int | int32 | int64](n T) string { return humanize.Comma(int64(n)) }

// Counted gives "1 rule" or "2 rules".
func Counted[T int | int32 | int64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Number(n) + " " + noun + "s"
}

// Percent never shows some as none, or most as all.
func Percent(part, whole int64) string {
	share := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part > 0 && share < 0.1:
		return "<0.1%"
	case part < whole && share > 99.9:
		return ">99.9%"
	}
	return fmt.Sprintf("%.1f%%", share)
}
