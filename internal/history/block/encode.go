package block

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	storagev1 "example.com/weir/proto/weir/storage/v1"
	weirv1 "example.com/weir/proto/weir/v1"
)

const (
	minuteMs = 60_000
	// inlineBytes is the size up to which a block's sections are kept inside its head.
	inlineBytes = 4 << 10
)

// Encoded is a block as it is stored.
type Encoded struct {
	Head []byte
	// Sections is empty for a small block. Absent sections are nil.
	Sections     [][]byte
	Requests     int64
	FromMs, ToMs int64
	// Bytes is the stored size.
	Bytes int64
	// TextBytes is the memory that its targets, verdicts and details take when decoded.
	TextBytes int64
}

// Layout is how much work goes into making a block quick to search.
type Layout bool

const (
	// Plain is one part, for a block that will soon be merged.
	Plain Layout = false
	// Indexed is split by target, and lists its source networks.
	Indexed Layout = true
)

// Encode makes a block of at least one request. It fails if times fall, or past the package's limits.
func Encode(requests []Request, layout Layout) (*Encoded, error) {
	fromMs, toMs := requests[0].TimeMs, requests[len(requests)-1].TimeMs
	if len(requests) > MaxRequests || toMs-fromMs > MaxSpanMs {
		return nil, fmt.Errorf("%d requests over %d ms are more than a block's %d over %d ms", len(requests), toMs-fromMs, MaxRequests, MaxSpanMs)
	}
	w := &writer{requests: requests, head: &storagev1.Head{FromMs: fromMs}}
	if err := w.number(); err != nil {
		return nil, err
	}
	w.listVerdicts()
	w.listOriginsAndMinutes()
	w.sections = make([][]byte, 1)
	if layout == Indexed {
		w.sections[networksSection] = seal(w.marshal(networksOf(requests)))
	}
	for _, p := range split(requests, layout) {
		w.addPart(p)
	}
	out := &Encoded{Requests: int64(len(requests)), FromMs: fromMs, ToMs: toMs, Sections: w.sections, TextBytes: int64(w.textBytes)}
	for _, section := range w.sections {
		out.Bytes += int64(len(section))
	}
	if out.Bytes <= inlineBytes {
		w.head.Sections, out.Sections, out.Bytes = w.sections, nil, 0
	}
	out.Head = seal(compress(w.marshal(w.head)))
	out.Bytes += int64(len(out.Head))
	if w.textBytes > MaxTextBytes {
		return nil, fmt.Errorf("%d bytes of targets and details are more than a block's %d", w.textBytes, MaxTextBytes)
	}
	return out, w.err
}

type writer struct {
	requests  []Request
	keys      []uint64
	verdicts  []uint64 // Of each request, as in Part.verdict_index.
	head      *storagev1.Head
	sections  [][]byte
	textBytes int
	err       error
}

func (w *writer) marshal(m proto.Message) []byte {
	data, err := proto.Marshal(m)
	w.err = errors.Join(w.err, err)
	return data
}

// number gives each request its key.
func (w *writer) number() error {
	w.keys = make([]uint64, len(w.requests))
	for i := 1; i < len(w.requests); i++ {
		switch step := w.requests[i].TimeMs - w.requests[i-1].TimeMs; {
		case step < 0:
			return errors.New("times fall within a block")
		case step == 0:
			w.keys[i] = w.keys[i-1] + 1
		}
	}
	w.head.RankBits = uint32(bits.Len64(slices.Max(w.keys)))
	for i := range w.requests {
		w.keys[i] |= uint64(w.requests[i].TimeMs-w.head.FromMs) << w.head.RankBits
	}
	return nil
}

func (w *writer) listVerdicts() {
	w.verdicts = make([]uint64, len(w.requests))
	byPointer, byContent := map[*weirv1.AuditVerdict]uint64{}, map[string]uint64{}
	for i := range w.requests {
		verdict := w.requests[i].Verdict
		if verdict == nil {
			continue
		}
		if byPointer[verdict] == 0 {
			content := string(w.marshal(verdict))
			if byContent[content] == 0 {
				w.head.Verdicts = append(w.head.Verdicts, verdict)
				w.textBytes += len(content)
				byContent[content] = uint64(len(w.head.Verdicts))
			}
			byPointer[verdict] = byContent[content]
		}
		w.verdicts[i] = byPointer[verdict]
	}
}

func (w *writer) listOriginsAndMinutes() {
	m, minute := &storagev1.Minutes{}, w.head.FromMs/minuteMs
	w.head.Minutes = m
	for i := range w.requests {
		r := &w.requests[i]
		if i == 0 || r.Origin != w.requests[i-1].Origin {
			w.head.Origins = append(w.head.Origins, &storagev1.Origin{
				FirstKey: w.keys[i], Epoch: r.Origin.Epoch, PolicyVersion: r.Origin.PolicyVersion, ClockOffsetMs: r.Origin.ClockOffsetMs,
			})
		}
		if delta := r.TimeMs/minuteMs - minute; i == 0 || delta > 0 {
			minute += delta
			m.Delta, m.Requests = append(m.Delta, uint32(delta)), append(m.Requests, 0)
			m.WouldTouch, m.DidTouch = append(m.WouldTouch, 0), append(m.DidTouch, 0)
		}
		last := len(m.Delta) - 1
		m.Requests[last]++
		switch marks := r.Verdict.GetMarks(); {
		case slices.ContainsFunc(marks, (*weirv1.AuditMark).GetEnforced):
			m.DidTouch[last]++
		case len(marks) > 0:
			m.WouldTouch[last]++
		}
	}
}

func (w *writer) addPart(p part) {
	n := len(p.rows)
	times, ranks, sources, verdicts := make([]uint64, n), make([]uint64, n), make([]uint64, n), make([]uint64, n)
	details, used := &storagev1.Details{}, map[uint32]bool{}
	for i, row := range p.rows {
		key := w.keys[row]
		times[i], ranks[i] = key>>w.head.RankBits, key&(1<<w.head.RankBits-1)
		sources[i], verdicts[i] = uint64(w.requests[row].Source), w.verdicts[row]
		if verdicts[i] > 0 {
			used[uint32(verdicts[i]-1)] = true
		}
		if d := w.requests[row].Detail; d != nil {
			details.Keys = append(details.Keys, key)
			details.Details = append(details.Details, &weirv1.AuditDetail{RequestId: d.RequestId, UserAgent: d.UserAgent})
		}
	}
	distinct := toIndexes(sources)
	stored := &storagev1.Part{
		TimeDeltas: packRising(times), Ranks: pack(ranks), Sources: packRising(distinct), SourceIndex: pack(sources),
		TargetIndex: pack(p.targetIndex), VerdictIndex: pack(verdicts),
	}
	entry := describe(p.targets)
	entry.Verdicts, entry.HasDetails = slices.Sorted(maps.Keys(used)), len(details.Keys) > 0
	lines := strings.Join(p.targets, "\n")
	w.textBytes += len(lines)
	if !entry.Whole {
		stored.Targets = compress([]byte(lines))
	}
	var sealedDetails []byte
	if entry.HasDetails {
		plain := w.marshal(details)
		w.textBytes += len(plain)
		sealedDetails = seal(compress(plain))
	}
	w.head.Parts = append(w.head.Parts, entry)
	w.sections = append(w.sections, seal(w.marshal(stored)), sealedDetails)
}

// toIndexes returns the sorted distinct values, and replaces each value with its index among them.
func toIndexes(values []uint64) []uint64 {
	index := make(map[uint64]uint64, len(values)/2)
	for _, v := range values {
		index[v] = 0
	}
	distinct := slices.Sorted(maps.Keys(index))
	for i, v := range distinct {
		index[v] = uint64(i)
	}
	for i, v := range values {
		values[i] = index[v]
	}
	return distinct
}
