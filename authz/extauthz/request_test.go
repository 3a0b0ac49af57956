package extauthz

import (
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func checkFrom(peer string, http *authv3.AttributeContext_HttpRequest) *authv3.CheckRequest {
	return &authv3.CheckRequest{Attributes: &authv3.AttributeContext{
		Source: &authv3.AttributeContext_Peer{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{
			SocketAddress: &corev3.SocketAddress{Address: peer, PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: 4711}},
		}}},
		Request: &authv3.AttributeContext_Request{Time: &timestamppb.Timestamp{Seconds: 1}, Http: http},
	}}
}

func FuzzDecodeAgreesWithProtoUnmarshal(f *testing.F) {
	plain := marshal(checkFrom("192.0.2.1", &authv3.AttributeContext_HttpRequest{
		Method: "POST", Host: "example.com", Path: "/a?b", Size: 4, Body: "text",
		Headers: map[string]string{"x-forwarded-for": "198.51.100.1", "user-agent": string(make([]byte, 300))},
	}))
	raw := marshal(checkFrom("2001:db8::1", &authv3.AttributeContext_HttpRequest{
		Method: "GET", RawBody: []byte{0xff, 0},
		HeaderMap: &corev3.HeaderMap{Headers: []*corev3.HeaderValue{
			{Key: "x-forwarded-for", RawValue: []byte("a")}, {Key: "x-forwarded-for", Value: "b"}, {Key: "empty"},
		}},
	}))
	pipe := marshal(&authv3.CheckRequest{Attributes: &authv3.AttributeContext{Source: &authv3.AttributeContext_Peer{
		Address: &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: "/s"}}},
	}}})
	// Messages that are concatenated merge.
	for _, seed := range [][]byte{plain, raw, pipe, append(plain[:len(plain):len(plain)], raw...), append(raw[:len(raw):len(raw)], pipe...), plain[:40]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		var got Request
		ok := got.Decode(message)
		got.Header("x-forwarded-for")
		var want authv3.CheckRequest
		if proto.Unmarshal(message, &want) != nil {
			return // Weir does not look for faults in what it skips.
		}
		require.True(t, ok)
		http := want.GetAttributes().GetRequest().GetHttp()
		require.Equal(t,
			[]string{want.GetAttributes().GetSource().GetAddress().GetSocketAddress().GetAddress(), http.GetMethod(), http.GetHost(), http.GetPath(), http.GetBody(), string(http.GetRawBody())},
			[]string{string(got.Peer), string(got.Method), string(got.Host), string(got.Path), string(got.TextBody), string(got.RawBody)})
		headers := map[string]string{"absent": ""}
		for name, value := range http.GetHeaders() {
			headers[name] = value
		}
		for _, h := range http.GetHeaderMap().GetHeaders() {
			value := h.GetValue()
			if len(h.GetRawValue()) > 0 {
				value = string(h.GetRawValue())
			}
			if headers[h.GetKey()] != "" {
				value = headers[h.GetKey()] + "," + value
			}
			headers[h.GetKey()] = value
		}
		for name, value := range headers {
			require.Equal(t, value, string(got.Header(name)), name)
		}
	})
}
