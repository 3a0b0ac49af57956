package block

import (
	"math/bits"
	"slices"

	"example.com/weir/authz"
	storagev1 "example.com/weir/proto/weir/storage/v1"
)

const networksPerPage = 4096

// networkOf shortens a source to its /24 or, for IPv6, its /40. It keeps their order.
func networkOf(source authz.Source) uint64 {
	if source>>33 == 0 {
		return uint64(source >> 8)
	}
	return uint64(source >> 24)
}

func networksOf(requests []Request) *storagev1.Networks {
	all := make([]uint64, len(requests))
	for i := range requests {
		all[i] = networkOf(requests[i].Source)
	}
	all, _ = radixSort(all, nil, 0, bits.Len64(slices.Max(all)))
	networks := &storagev1.Networks{}
	for page := range slices.Chunk(slices.Compact(all), networksPerPage) {
		networks.Last, networks.Pages = append(networks.Last, page[len(page)-1]), append(networks.Pages, packRising(page))
	}
	return networks
}

// mayHold consults the block's networks, which it has if it has several parts.
func (b *Block) mayHold(sources *SourceRange) (bool, error) {
	data, err := b.sections([]int{networksSection})
	if err != nil {
		return false, err
	}
	networks, low := &storagev1.Networks{}, networkOf(sources.Low)
	if err := unmarshal(data[0], false, networks); err != nil {
		return false, err
	}
	i, _ := slices.BinarySearch(networks.Last, low)
	if i >= len(networks.Pages) {
		return false, nil
	}
	var page unpacker
	if err := page.unpackRising(networks.Pages[i]); err != nil {
		return false, err
	}
	return anyBetween(page.values, low, networkOf(sources.High)), nil
}
