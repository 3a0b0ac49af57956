// Package authz makes Weir's decision: it matches a request to rules and judges it against exact
// sliding windows. It does no I/O and reads no clock, so live traffic and replay run the same code.
package authz
