package block

// maxDigitBits sorts the keys of a busy block in two passes.
const maxDigitBits = 13

// radixSort stably sorts values by their bits from low up to high, above which all are zero. It
// returns them, and a spare slice for the next call. Every scan passes through here, and slices.Sort
// takes many times as long.
func radixSort(values, spare []uint64, low, high int) (sorted, _ []uint64) {
	spare = resize(spare, len(values))
	var counts [1 << maxDigitBits]int32
	for passes := (high - low + maxDigitBits - 1) / maxDigitBits; passes > 0; passes-- {
		width := (high - low) / passes
		shift, mask := low&63, uint64(1<<width-1)&(1<<maxDigitBits-1)
		clear(counts[:mask+1])
		for _, v := range values {
			counts[v>>shift&mask]++
		}
		var sum int32
		for digit, count := range counts[:mask+1] {
			counts[digit], sum = sum, sum+count
		}
		for _, v := range values {
			next := &counts[v>>shift&mask]
			spare[*next] = v
			*next++
		}
		values, spare, low = spare, values, low+width
	}
	return values, spare
}
