package block

import (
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

func (w *writer) networks() *storagev1.Networks {
	w.order = resize(w.order, len(w.rows))
	for i := range w.rows {
		w.order[i] = networkOf(w.rows[i].source)
	}
	w.order, w.spare = radixSort(w.order, w.spare, 0, widthOf(w.order))
	networks := &storagev1.Networks{}
	for page := range slices.Chunk(slices.Compact(w.order), networksPerPage) {
		networks.Last = append(networks.Last, page[len(page)-1])
		networks.Pages = append(networks.Pages, packRising(page))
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
