// Package manual holds the README and docs/ to the product: their links, names and examples.
package manual
