// Package soak tries to break Weir's promises on the real programs, with faults under steady load,
// floods, odd requests and damaged data. It needs Linux. docs/failures.md says how to run it.
package soak
