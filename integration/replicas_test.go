package integration

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/weir/integration/rig"
	weirv1 "example.com/weir/proto/weir/v1"
)

func warningTexts(report *weirv1.Report) map[string]string {
	texts := map[string]string{}
	for _, warning := range report.GetWarnings() {
		texts[warning.GetCode()] = warning.GetMessage()
	}
	return texts
}

// addEnvoy starts a further Envoy.
func addEnvoy(r *rig.Rig, replicas []*rig.Extauthz, edit func(string) string) *rig.Envoy {
	envoy := r.NewEnvoy(replicas, edit)
	envoy.Start()
	envoy.AwaitHealthy(len(replicas))
	return envoy
}

func TestAClientAtTheEdgeGetsItsLimitOnceWhateverItSends(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Extauthz: 3, Edge: true})
	r.CreateEnforced(limit("login", 100))

	require.Equal(t, rig.Statuses{200: 100, 429: 200}, r.Load(300, 16, func(i int) rig.Request {
		return rig.Request{Path: "/login", From: client(i), Header: http.Header{
			"X-Envoy-Max-Retries": {fmt.Sprint(i)}, "X-Envoy-External-Address": {client(i)},
		}}
	}))
}

func TestAClientBehindABalancerGetsItsLimitOnceFromTwoEnvoys(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Extauthz: 3})
	reversed := slices.Clone(r.Extauthz)
	slices.Reverse(reversed)
	envoys := []*rig.Envoy{r.Envoy, addEnvoy(r, reversed, nil)}
	r.CreateEnforced(limit("login", 100))

	// Each line is one client, in all the ways that its balancer might report it. %x varies.
	clients := [][]string{
		{"192.0.2.1", "::ffff:192.0.2.1", "::FFFF:c000:201"},
		{"2001:db8::%x, 192.0.2.2", strings.Repeat("198.51.100.1,", 40) + "192.0.2.2", "junk%x,192.0.2.2"},
		{"2001:db8:1:2:%x:4:5:6", "2001:db8:1:2::%x", "2001:DB8:0001:2:%x::"},
		{"2001:db8::%x", "2001:db8::%x:2:3:4", "2001:db8:0:0:%x::"},
		{"2001:db8:0:7::%x", "2001:db8:0:7:%x:2:3:4", "2001:db8::7:%x:0:1:1"},
		{"3fff:0:0:7::%x", "3fff::7:%x:2:3:4", "3fff::7:%x:0:0:4"},
	}
	for _, spellings := range clients {
		require.Equal(t, rig.Statuses{200: 100, 429: 50}, r.Load(150, 16, func(i int) rig.Request {
			from := strings.ReplaceAll(spellings[i%3], "%x", fmt.Sprintf("%x", i+1))
			return rig.Request{Path: "/login", From: from, Via: envoys[i%2]}
		}), spellings)
	}
	report := requireExact(t, r, "login", 150*len(clients))
	require.EqualValues(t, 100, report.GetFleetLimit())
	require.NotContains(t, warningTexts(report), "spread")
	require.NotContains(t, warningTexts(report), "spread-ipv6")
}

func TestARouteCeilingIsReportedForTheWholeFleet(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Extauthz: 3})
	// Each kind of address must use every replica by itself.
	for name, form := range map[string]string{"plain": "192.0.2.%d", "mapped": "::ffff:192.0.2.%d", "networks": "2001:db8:1:%d::1"} {
		ceiling := limit(name, 10)
		ceiling.KeyBy = "route"
		r.CreateEnforced(ceiling)
		require.Equal(t, rig.Statuses{200: 30, 429: 120}, r.Load(150, 16, func(i int) rig.Request {
			return rig.Request{Path: "/" + name, From: fmt.Sprintf(form, i)}
		}), name)
	}
	report := r.Report("plain", 150)
	require.EqualValues(t, 3, report.GetReplicas())
	require.EqualValues(t, 30, report.GetFleetLimit())
	require.Contains(t, warningTexts(report)["fleet-total"], "total is 30 ")
}

func TestTheReportShowsClientsThatAreNotKeptOnOneReplica(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Extauthz: 3, EditEnvoy: func(config string) string {
		return strings.Replace(config, "header_name: x-envoy-max-retries", "header_name: absent", 1)
	}})
	wholeAddress := addEnvoy(r, r.Extauthz, func(config string) string {
		return regexp.MustCompile(` *regex_rewrite:\n.*\n.*\n`).ReplaceAllString(config, "")
	})
	for warning, request := range map[string]func(int) rig.Request{
		"spread": func(int) rig.Request { return get("/spread") },
		"spread-ipv6": func(i int) rig.Request {
			return rig.Request{Path: "/spread-ipv6", From: fmt.Sprintf("2001:db8::%x", i), Via: wholeAddress}
		},
	} {
		r.CreateEnforced(limit(warning, 10))
		require.Equal(t, rig.Statuses{200: 30, 429: 120}, r.Load(150, 16, request))
		report := r.Report(warning, 150)
		require.EqualValues(t, 30, report.GetFleetLimit())
		require.Contains(t, warningTexts(report)[warning], "amounts to 30 ")
	}
}

func TestAddingOrLosingAReplicaMovesOnlyItsShareOfClients(t *testing.T) {
	t.Parallel()
	const clients = 600
	r := rig.Start(t, rig.Options{Extauthz: 4})
	three := addEnvoy(r, r.Extauthz[:3], nil)
	r.CreateEnforced(limit("grow", 1), limit("shrink", 1))
	// Once every client has spent its one request, only those that move are served.
	served := func(path string, via *rig.Envoy) int {
		return r.Load(clients, 16, func(i int) rig.Request {
			return rig.Request{Path: path, From: fmt.Sprintf("198.18.%d.%d", i/256, i%256), Via: via}
		})[200]
	}
	require.Equal(t, clients, served("/grow", three))
	require.Equal(t, clients, served("/shrink", three))

	added := served("/grow", r.Envoy)
	r.Extauthz[0].Kill()
	three.AwaitHealthy(2)
	lost := served("/shrink", three)
	t.Logf("of %d clients, a fourth replica moved %d, and losing one of three %d", clients, added, lost)
	require.InDelta(t, clients/4, added, clients/10)
	require.InDelta(t, clients/3, lost, clients/10)
	require.Zero(t, served("/shrink", three), "a client that moved is limited again")
	require.Zero(t, three.FailedOpen())
}
