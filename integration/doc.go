// Package integration tests Weir as its users run it: the real binaries, behind real Envoy. The
// harness is in package rig.
package integration
