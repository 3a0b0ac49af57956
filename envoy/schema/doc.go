// Package schema checks the mesh files in envoy/ against the API types of Istio, Envoy Gateway and
// Contour. It is a module of its own, which keeps Kubernetes out of Weir's dependencies.
package schema
