package shadow_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
	"example.com/weir/shadow"
)

const benchRequests = 20_000_000

// zipfWeek costs nothing to decode. It has a million Zipf sources, at the rate of 100M requests a week.
func zipfWeek() shadow.History {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 1<<20)
	timeMs, source := make([]int64, benchRequests), make([]authz.Source, benchRequests)
	for i := range timeMs {
		timeMs[i], source[i] = noon-7*day+int64(i)*6, client(int(zipf.Uint64()))
	}
	return scripted{lastWeek(), func(visit func(*shadow.Block) error) error {
		const size = 10_000
		for i := 0; i < benchRequests; i += size {
			if err := visit(&shadow.Block{Origin: shadow.Origin{Run: 1}, TimeMs: timeMs[i : i+size], Source: source[i : i+size]}); err != nil {
				return err
			}
		}
		return nil
	}}
}

func BenchmarkInMemory(b *testing.B) {
	history := zipfWeek()
	run := func(name string, replay func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, replay())
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/benchRequests, "ns/request")
		})
	}
	run("Report", func() error {
		_, err := shadow.Report(b.Context(), history, loginRule(100), nil)
		return err
	})
	run("Curve", func() error {
		_, err := shadow.Curve(b.Context(), history, &weirv1.GetCurveRequest{Rule: loginRule(100)})
		return err
	})
	run("Suggest", func() error {
		_, err := shadow.Suggest(b.Context(), history, &weirv1.SuggestRequest{Route: "POST /auth/login"})
		return err
	})
}
