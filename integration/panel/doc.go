// Package panel tests the panel in real Chromium, over the real binaries and real Envoy.
package panel
