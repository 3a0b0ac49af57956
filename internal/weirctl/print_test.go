package weirctl

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	weirv1 "example.com/weir/proto/weir/v1"
)

const hostile = "a\x1b[2J\r\nb\u009b31m\u202e\x7f\U000e0041"

func requireInert(t *testing.T, output string) {
	t.Helper()
	require.False(t, strings.ContainsAny(output, "\x1b\r\u009b\u202e\x7f\U000e0041"), "%q", output)
}

func TestRecordedTextCannotDriveTheTerminal(t *testing.T) {
	event := &weirv1.Event{Path: hostile, Host: hostile, UserAgent: hostile, RequestId: hostile, Replica: hostile}
	var out strings.Builder
	newPrinter(&out).table((&eventsCmd{Wide: true}).table([]*weirv1.Event{event}))
	requireInert(t, out.String())
	require.Equal(t, 2, strings.Count(out.String(), "\n"))
	require.Contains(t, out.String(), `a\x1b[2J\r\nb\u009b31m\u202e`)

	out.Reset()
	require.NoError(t, newPrinter(&out).message(event))
	requireInert(t, out.String())
	var decoded struct{ UserAgent string }
	require.NoError(t, json.Unmarshal([]byte(out.String()), &decoded))
	require.Equal(t, hostile, decoded.UserAgent)
}

func TestPrintedCommandsSurviveAShell(t *testing.T) {
	args := []string{"plain", "* /a/{id}/**", "it's", `back\slash`, "$(echo no)", "`echo no`", "a;b", "~", "", "#x", "=x", `"`}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `weirctl() { printf '%s\n' "$@"; }; `+command(args...)).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(args, "\n")+"\n", string(out))
}

func TestTimelineKeepsSmallValuesVisible(t *testing.T) {
	var out strings.Builder
	start := timestamppb.New(time.Date(2026, 3, 3, 2, 0, 0, 0, time.UTC))
	newPrinter(&out).timeline(start, 3600, series{"requests", 2, []int64{1000, 0, 1, 500}}, series{"empty", 1, make([]int64, 4)})
	require.Equal(t, `
Timeline, 1h a bar
  requests   │████             peak 1,000
             │████    ▁▁▁▁████
             └────────────────
              2026-03-03 02:00 UTC to 2026-03-03 06:00 UTC
`, out.String())
}

func TestTimelineFitsTheTerminal(t *testing.T) {
	for _, buckets := range []int{1, 7, 48, 49, 168, 1000} {
		values := make([]int64, buckets)
		values[buckets-1] = 100_000_000
		var out strings.Builder
		newPrinter(&out).timeline(timestamppb.Now(), 60, series{"requests", 3, values})
		require.Contains(t, out.String(), "█ peak 100,000,000")
		for line := range strings.SplitSeq(out.String(), "\n") {
			require.LessOrEqual(t, len([]rune(line)), defaultWidth, line)
		}
	}
}
