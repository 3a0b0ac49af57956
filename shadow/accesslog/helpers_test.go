package accesslog_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/require"

	"example.com/weir/authz"
	"example.com/weir/shadow/accesslog"
)

func inputs(texts ...string) []accesslog.Input {
	var in []accesslog.Input
	for i, text := range texts {
		in = append(in, accesslog.Input{Name: fmt.Sprintf("%c.log", 'a'+i), Reader: strings.NewReader(text)})
	}
	return in
}

func read(t testing.TB, options accesslog.Options, texts ...string) *accesslog.Log {
	t.Helper()
	log, err := accesslog.Read(t.Context(), inputs(texts...), options)
	require.NoError(t, err)
	return log
}

// requests lists a log as "15:04:05.000 source target", with times in UTC.
func requests(log *accesslog.Log) []string {
	var list []string
	for chunk := range log.Chunks() {
		for i, ms := range chunk.GetTimeMs() {
			list = append(list, time.UnixMilli(ms).UTC().Format("15:04:05.000")+" "+
				chunk.GetSources()[chunk.GetSourceIndex()[i]]+" "+chunk.GetTargets()[chunk.GetTargetIndex()[i]])
		}
	}
	return list
}

func route(t testing.TB, text, host string) authz.Route {
	t.Helper()
	r, err := authz.ParseRoute(text, host)
	require.NoError(t, err)
	return r
}

func trusting(t testing.TB, cidrs ...string) accesslog.Options {
	t.Helper()
	networks, err := authz.ParseNetworks(cidrs)
	require.NoError(t, err)
	return accesslog.Options{TrustedProxies: networks}
}

func gzipped(t testing.TB, text string) string {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.String()
}

// commonLine is a line of the common log format, without its newline.
func commonLine(client string, at time.Time, path string) string {
	return client + " - - [" + at.Format(commonTime) + `] "GET ` + path + ` HTTP/1.1" 200 5`
}

const commonTime = "02/Jan/2006:15:04:05 -0700"

var noon = time.Date(2026, time.March, 3, 12, 0, 0, 0, time.UTC)
