// Package chart tests charts/weir without a container engine: Helm against a real API server, and the
// real programs started from the pods that it renders, all on loopback.
package chart
