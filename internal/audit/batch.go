package audit

import (
	"encoding/binary"
	"strings"

	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

const (
	// Format is the version of the AuditBatch that this program writes.
	Format = 1

	maxBatchRequests  = 8192
	maxBatchBytes     = 512 << 10
	maxRequestIDBytes = 64
	maxUserAgentBytes = 256

	// What parts of a batch take in memory, beyond their text.
	batchOverhead   = 512
	requestOverhead = 24
	itemOverhead    = 80
)

// batch is an AuditBatch that is being filled, or waiting to be sent.
type batch struct {
	*weirv1.AuditBatch
	lastMs   int64
	bytes    int64
	pending  int // Requests whose webhook verdict is still to come.
	targets  map[string]uint32
	verdicts map[string]uint32
	evicted  map[*authz.Rule]*weirv1.AuditEviction
	key      []byte
}

func (b *batch) full() bool { return len(b.Sources) >= maxBatchRequests || b.bytes >= maxBatchBytes }

func (b *batch) add(atMs int64, source authz.Source, target []byte, verdict *authz.Verdict) {
	if len(b.Sources) == 0 {
		// The request read the clock before it got the lock, so it can precede the batch.
		b.StartMs = min(b.StartMs, atMs)
		b.lastMs = b.StartMs
	}
	index, known := b.targets[string(target)]
	if !known {
		index = uint32(len(b.Targets))
		b.Targets = append(b.Targets, string(target))
		b.targets[b.Targets[index]] = index
		b.bytes += int64(len(target)) + itemOverhead
	}
	b.TimeDeltaMs = append(b.TimeDeltaMs, uint32(atMs-b.lastMs))
	b.Sources = append(b.Sources, uint64(source))
	b.TargetIndex = append(b.TargetIndex, index)
	b.VerdictIndex = append(b.VerdictIndex, b.verdictIndex(verdict))
	b.lastMs = atMs
	b.bytes += requestOverhead
}

// addDetail belongs to the request that was added last.
func (b *batch) addDetail(requestID, userAgent []byte) {
	detail := &weirv1.AuditDetail{
		Index:     uint32(len(b.Sources) - 1),
		RequestId: cut(requestID, maxRequestIDBytes),
		UserAgent: cut(userAgent, maxUserAgentBytes),
	}
	b.Details = append(b.Details, detail)
	b.bytes += int64(len(detail.RequestId)+len(detail.UserAgent)) + itemOverhead
}

// cut makes a stranger's bytes short and valid: one bad string would make the batch unreadable.
func cut(text []byte, limit int) string {
	return strings.ToValidUTF8(string(text[:min(len(text), limit)]), "?")
}

func (b *batch) verdictIndex(v *authz.Verdict) uint32 {
	if len(v.Marks) == 0 && v.Webhook == "" {
		return 0
	}
	// Within one policy, an id implies the revision and the action.
	b.key = append(binary.AppendUvarint(b.key[:0], uint64(len(v.Marks))), bit(v.Unheld), bit(v.Refused))
	for _, mark := range v.Marks {
		b.key = append(binary.LittleEndian.AppendUint64(b.key, uint64(mark.RuleID)), bit(mark.Enforced))
	}
	b.key = append(b.key, v.Webhook...)
	if index := b.verdicts[string(b.key)]; index != 0 {
		return index
	}
	verdict := &weirv1.AuditVerdict{Unheld: v.Unheld, Webhook: v.Webhook, Refused: v.Refused}
	for _, mark := range v.Marks {
		verdict.Marks = append(verdict.Marks, &weirv1.AuditMark{
			RuleId: mark.RuleID, Revision: mark.Revision, Action: uint32(mark.Action), Enforced: mark.Enforced,
		})
	}
	b.Verdicts = append(b.Verdicts, verdict)
	b.verdicts[string(b.key)] = uint32(len(b.Verdicts))
	b.bytes += int64(1+len(v.Marks)) * itemOverhead
	return uint32(len(b.Verdicts))
}

func (b *batch) addEviction(rule *authz.Rule) {
	eviction := b.evicted[rule]
	if eviction == nil {
		eviction = &weirv1.AuditEviction{RuleId: rule.ID, Revision: rule.Revision}
		b.evicted[rule], b.Evictions = eviction, append(b.Evictions, eviction)
		b.bytes += itemOverhead
	}
	eviction.Keys++
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}
