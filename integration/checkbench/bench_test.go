package checkbench

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/weir/integration/generator"
)

var (
	ratelimitPath = flag.String("ratelimit", "", "the binary of envoyproxy/ratelimit, to include it")
	roundTime     = flag.Duration("round", 2*time.Second, "how long each subject is loaded in a round")
	rounds        = flag.Int("rounds", 3, "how many times the subjects take turns")

	usual = generator.Mix{Sources: 100_000, Services: 100}
)

const (
	noLimit      = 1_000_000
	fixedRate    = 5000
	latencyTurns = 15
	latencyTurn  = 400 * time.Millisecond
	// settle lets the audit of a round reach history, inside the CPU that is counted.
	settle = 400 * time.Millisecond
)

// compare loads the subjects in turn, and prints medians, with ratios to the first subject. CPU is
// the total over all rounds, so that work that comes in bursts is not missed.
func compare(b *testing.B, latency bool, subjects ...*subject) {
	pin(b, os.Getpid(), generatorCore)
	defer pin(b, os.Getpid(), fmt.Sprint("0-", runtime.NumCPU()-1))
	// A second thread, or the collector, would take the generator's core for milliseconds at a time.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for _, s := range subjects {
		// Until nearly every source has been seen.
		for sent := 0; sent < s.warmUp; {
			sent += s.load.Run(100*time.Millisecond, 0).Done
		}
	}
	time.Sleep(settle)
	type figures struct {
		rate, p50, p99 []float64
		cpu            time.Duration
		done           int
	}
	all := make([]figures, len(subjects))
	for range *rounds {
		for i, s := range subjects {
			f, before := &all[i], s.cpu(b)
			got := s.load.Run(*roundTime, 0)
			time.Sleep(settle)
			f.cpu, f.done = f.cpu+s.cpu(b)-before, f.done+got.Done
			f.rate = append(f.rate, float64(got.Done)/got.Elapsed.Seconds())
			require.InDelta(b, s.refusedShare, float64(got.Refused)/float64(got.Done), 0.03, "%s: share rejected", s.name)
		}
	}
	for _, s := range subjects {
		s.yield(b)
	}
	// Many short turns, so that a pause of the machine spoils one and the median ignores it.
	for turn := 0; latency && turn < latencyTurns; turn++ {
		for i, s := range subjects {
			got, f := s.load.Run(latencyTurn, fixedRate), &all[i]
			f.p50, f.p99 = append(f.p50, got.Percentile(0.5)), append(f.p99, got.Percentile(0.99))
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\tper second\tCPU µs each\tper CPU-second, to first\tp50 / p99 µs at %d/s\n", b.Name(), fixedRate)
	each := func(f figures) float64 { return float64(f.cpu) / 1e3 / float64(f.done) }
	for i, f := range all {
		fmt.Fprintf(table, "%s\t%.0f\t%.2f\t%.2fx\t", subjects[i].name, median(f.rate), each(f), each(all[0])/each(f))
		if latency {
			fmt.Fprintf(table, "%.0f / %.0f", median(f.p50), median(f.p99))
		}
		fmt.Fprintln(table)
	}
	require.NoError(b, table.Flush())
	b.ReportMetric(0, "ns/op")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func BenchmarkService(b *testing.B) {
	rejecting := weir(b, "Weir, 90% rejected", startWeir(b, 100, 1, true), generator.Mix{Sources: 20_000, Services: 100, FreeShare: 0.1})
	rejecting.refusedShare, rejecting.warmUp = 0.9, 100_000
	subjects := []*subject{null(b), weir(b, "Weir", startWeir(b, 100, noLimit, true), usual), rejecting}
	if *ratelimitPath != "" {
		subjects = append(subjects, ratelimit(b, *ratelimitPath))
	}
	compare(b, true, subjects...)
}

func BenchmarkRules(b *testing.B) {
	for _, services := range []int{100, 10_000} {
		b.Run(fmt.Sprintf("traffic on %d routes", services), func(b *testing.B) {
			spread := generator.Mix{Sources: 100_000, Services: services}
			compare(b, false,
				weir(b, "1 rule", startWeir(b, 1, noLimit, false), spread),
				weir(b, "10,000 rules", startWeir(b, 10_000, noLimit, false), spread))
		})
	}
}

func BenchmarkSources(b *testing.B) {
	many := weir(b, "1,000,000 sources", startWeir(b, 100, noLimit, false), generator.Mix{Sources: 1_000_000, Services: 100})
	many.warmUp = 3_000_000
	compare(b, false, weir(b, "1,000 sources", startWeir(b, 100, noLimit, false), generator.Mix{Sources: 1000, Services: 100}), many)
}
