package extauthz

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"example.com/weir/authz"
)

// Answer is an encoded CheckResponse. It is immutable, so one can serve many checks.
type Answer struct {
	data mem.BufferSlice
}

// Header is a response header.
type Header struct{ Name, Value string }

var allow = encode(&authv3.CheckResponse{Status: &status.Status{}})

// Deny makes Envoy answer the client itself, with any status, and forward nothing.
func Deny(httpStatus int, body string, headers ...Header) *Answer {
	return encode(denial(httpStatus, body, headers...))
}

func denial(httpStatus int, body string, headers ...Header) *authv3.CheckResponse {
	denied := &authv3.DeniedHttpResponse{Status: &typev3.HttpStatus{Code: typev3.StatusCode(httpStatus)}, Body: body}
	for _, h := range headers {
		denied.Headers = append(denied.Headers, &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: h.Name, Value: h.Value},
			AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
		})
	}
	return &authv3.CheckResponse{
		Status:       &status.Status{Code: int32(codes.PermissionDenied)},
		HttpResponse: &authv3.CheckResponse_DeniedResponse{DeniedResponse: denied},
	}
}

func encode(response *authv3.CheckResponse) *Answer {
	return wrap(marshal(response))
}

// marshal panics on text that is not UTF-8, which the check counts as a fault.
func marshal(message proto.Message) []byte {
	data, err := proto.Marshal(message)
	if err != nil {
		panic(err)
	}
	return data
}

func wrap(data []byte) *Answer { return &Answer{mem.BufferSlice{mem.SliceBuffer(data)}} }

// ruleAnswers holds the answers that name one rule, in shadow or enforced.
type ruleAnswers struct {
	// fixed is the whole answer, except for an enforced reject rule.
	fixed *Answer

	// A rejection is envelope, then denied with the headers that depend on the wait.
	envelope, denied []byte
	quotaPrefix      string
	// recent holds rejections by their wait, so that a window of up to a minute or two encodes each once.
	recent [128]atomic.Pointer[rejection]
}

type rejection struct {
	Answer
	waitSec int64
	grpc    bool
}

func newRuleAnswers(rule *authz.Rule, enforced bool) *ruleAnswers {
	metadata := &structpb.Struct{Fields: map[string]*structpb.Value{
		"rule":     structpb.NewStringValue(rule.Name),
		"action":   structpb.NewStringValue(rule.Action.String()),
		"enforced": structpb.NewBoolValue(enforced),
	}}
	response := &authv3.CheckResponse{Status: &status.Status{}}
	switch {
	case enforced && rule.Action == authz.Block:
		response = denial(http.StatusForbidden, "Forbidden\n")
	case enforced && rule.Action == authz.Reject:
		policy := fmt.Sprintf(`"%s";q=%d;w=%d`, rule.Name, rule.MaxRequests, rule.WindowSec)
		response = denial(http.StatusTooManyRequests, "Too Many Requests\n", Header{"ratelimit-policy", policy})
		return &ruleAnswers{
			envelope:    marshal(&authv3.CheckResponse{Status: response.GetStatus(), DynamicMetadata: metadata}),
			denied:      marshal(response.GetDeniedResponse()),
			quotaPrefix: `"` + rule.Name + `";r=0;t=`,
		}
	}
	response.DynamicMetadata = metadata
	return &ruleAnswers{fixed: encode(response)}
}

// reject tells a client to wait. Envoy would show a gRPC caller a 429 as UNAVAILABLE, so that one
// also gets its status.
func (a *ruleAnswers) reject(waitMs int64, grpc bool) *Answer {
	waitSec := max((waitMs+999)/1000, 1)
	cached := &a.recent[waitSec%int64(len(a.recent))]
	if r := cached.Load(); r != nil && r.waitSec == waitSec && r.grpc == grpc {
		return &r.Answer
	}
	wait := strconv.FormatInt(waitSec, 10)
	var scratch [512]byte
	denied := appendHeader(append(scratch[:0], a.denied...), "retry-after", wait)
	denied = appendHeader(denied, "ratelimit", a.quotaPrefix+wait)
	if grpc {
		denied = appendHeader(denied, "grpc-status", strconv.Itoa(int(codes.ResourceExhausted)))
	}
	data := appendField(slices.Grow(slices.Clip(a.envelope), len(denied)+4), 2, denied)
	r := &rejection{*wrap(data), waitSec, grpc}
	cached.Store(r)
	return &r.Answer
}

// appendHeader appends to an encoded DeniedHttpResponse what denial would have added for a header.
func appendHeader(denied []byte, name, value string) []byte {
	var headerScratch, optionScratch [128]byte
	header := appendField(appendField(headerScratch[:0], 1, name), 2, value)
	option := protowire.AppendTag(appendField(optionScratch[:0], 1, header), 3, protowire.VarintType)
	option = protowire.AppendVarint(option, uint64(corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD))
	return appendField(denied, 2, option)
}

func appendField[T string | []byte](dst []byte, number protowire.Number, value T) []byte {
	dst = protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(len(value)))
	return append(dst, value...)
}
