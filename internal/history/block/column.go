package block

import (
	"math/bits"
	"slices"

	"github.com/klauspost/compress/zstd"

	storagev1 "example.com/weir/proto/weir/storage/v1"
)

// These constructors fail only on a bad option.
var (
	encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithAllLitEntropyCompression(true), zstd.WithEncoderConcurrency(2))
	decoder, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*MaxTextBytes))
)

func compress(plain []byte) []byte { return encoder.EncodeAll(plain, nil) }

func decompress(scratch, data []byte) ([]byte, error) {
	plain, err := decoder.DecodeAll(data, scratch[:0])
	if err != nil {
		return nil, corrupt(err.Error())
	}
	return plain, nil
}

// pack splits numbers into byte planes, which gives each byte position its own entropy table.
func pack(values []uint64) *storagev1.Column {
	var all uint64
	for _, v := range values {
		all |= v
	}
	column := &storagev1.Column{Length: uint32(len(values))}
	plane := make([]byte, len(values))
	for shift := 0; shift < bits.Len64(all); shift += 8 {
		for i, v := range values {
			plane[i] = byte(v >> shift)
		}
		column.Planes = append(column.Planes, compress(plane))
	}
	return column
}

// packRising packs sorted numbers as their differences.
func packRising(values []uint64) *storagev1.Column {
	deltas := slices.Clone(values)
	for i := 1; i < len(values); i++ {
		deltas[i] -= values[i-1]
	}
	return pack(deltas)
}

// unpacker holds one column at a time, and reuses its memory.
type unpacker struct {
	values []uint64
	plane  []byte
}

func (u *unpacker) unpack(column *storagev1.Column) error {
	if column.GetLength() > MaxRequests || len(column.GetPlanes()) > 8 {
		return corrupt("column too large")
	}
	u.values = resize(u.values, int(column.GetLength()))
	if len(column.GetPlanes()) == 0 {
		clear(u.values)
	}
	for p, data := range column.GetPlanes() {
		var err error
		if u.plane, err = decompress(u.plane, data); err != nil {
			return err
		}
		if len(u.plane) != len(u.values) {
			return corrupt("plane of the wrong length")
		}
		values, shift := u.values[:len(u.plane)], 8*p&63
		if p == 0 {
			for i, b := range u.plane {
				values[i] = uint64(b)
			}
			continue
		}
		for i, b := range u.plane {
			values[i] |= uint64(b) << shift
		}
	}
	return nil
}

func (u *unpacker) unpackRising(column *storagev1.Column) error {
	err := u.unpack(column)
	var sum uint64
	values := u.values
	for i, delta := range values {
		sum += delta
		values[i] = sum
	}
	return err
}

// unpackIndexes reads a column of length numbers, each below limit. The length is not 0.
func (u *unpacker) unpackIndexes(column *storagev1.Column, length, limit int) error {
	if err := u.unpack(column); err != nil {
		return err
	}
	if len(u.values) != length || limit == 0 || len(column.GetPlanes()) > 0 && slices.Max(u.values) >= uint64(limit) {
		return corrupt("column of the wrong length, or index out of range")
	}
	return nil
}

// resize returns s with length n. It keeps the contents, and does not clear what it adds.
func resize[T any](s []T, n int) []T {
	return slices.Grow(s, max(n-len(s), 0))[:n]
}
