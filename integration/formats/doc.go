// Package formats holds that this version opens what each earlier one stored. Each folder of testdata
// is one format version, as the real binaries wrote it, and is never changed. Its keys and tokens were
// made for it alone. To add the next:
//
//	go test ./integration/formats -run TestToday -keep v2
package formats
