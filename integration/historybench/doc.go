// Package historybench measures policyd on a week of generated traffic, through real Redis and the
// gRPC API:
//
//	go test ./integration/historybench -run - -bench . -benchtime 3x -timeout 0 -requests 100000000
//
// With -data-dir, the history is kept, and a later run on that directory skips the ingest.
package historybench
