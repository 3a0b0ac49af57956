// Package clock is the one place where Weir reads the wall clock, so that fault tests can step it.
package clock

import "time"

// Now is the wall clock. It carries no monotonic reading: measure durations with package time.
func Now() time.Time {
	return time.Now().Round(0).Add(step())
}
