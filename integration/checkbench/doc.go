// Package checkbench measures what a check costs, on the real binaries, beside a server that does
// nothing. It needs Linux and two cores: servers run on the first, the load generator on the second.
package checkbench
