// Package evidence serves reports, curves and suggestions, and records that a report was seen.
package evidence

import (
	"context"
	"fmt"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"example.com/weir/authz"
	"example.com/weir/internal/access"
	weirv1 "example.com/weir/proto/weir/v1"
	"example.com/weir/shadow"
)

// Rules is the saved rules.
type Rules interface {
	GetRule(ctx context.Context, name string) (*weirv1.Rule, error)
	ListRules(ctx context.Context) ([]*weirv1.Rule, error)
	// MarkReportSeen does nothing if the revision is gone.
	MarkReportSeen(ctx context.Context, ruleID int64, revision int32, actor string) error
}

// Service is the EvidenceService. Every answer counts all requests that were stored before its call.
type Service struct {
	weirv1.UnimplementedEvidenceServiceServer
	history shadow.History
	rules   Rules
	replays *replays
	ahead   *ahead
}

// NewService returns a service over history. Close it before closing history.
func NewService(history shadow.History, rules Rules) *Service {
	replays := newReplays(history)
	return &Service{history: history, rules: rules, replays: replays, ahead: &ahead{replays: replays}}
}

// Start begins the replay of a new revision, and returns at once.
func (s *Service) Start(rule *weirv1.Rule) { s.ahead.add(s.reportQuestion(rule)) }

// Close cancels the replays that Start began. Others end with their calls.
func (s *Service) Close() { s.ahead.close() }

// GetReport implements weirv1.EvidenceServiceServer.
func (s *Service) GetReport(ctx context.Context, request *weirv1.GetReportRequest) (*weirv1.Report, error) {
	return s.deliver(ctx, request.GetName(), nil)
}

// PreviewRule implements weirv1.EvidenceServiceServer.
func (s *Service) PreviewRule(ctx context.Context, request *weirv1.PreviewRuleRequest) (*weirv1.Report, error) {
	return s.preview(ctx, request.GetRule(), nil)
}

// StreamReport implements weirv1.EvidenceServiceServer.
func (s *Service) StreamReport(request *weirv1.StreamReportRequest, stream grpc.ServerStreamingServer[weirv1.StreamReportResponse]) error {
	progress := func(part float64) error { return stream.Send(&weirv1.StreamReportResponse{Progress: part}) }
	var report *weirv1.Report
	var err error
	if request.GetPreview() != nil {
		report, err = s.preview(stream.Context(), request.GetPreview(), progress)
	} else {
		report, err = s.deliver(stream.Context(), request.GetName(), progress)
	}
	if err != nil {
		return err
	}
	return stream.Send(&weirv1.StreamReportResponse{Progress: 1, Report: report})
}

// GetCurve implements weirv1.EvidenceServiceServer.
func (s *Service) GetCurve(ctx context.Context, request *weirv1.GetCurveRequest) (*weirv1.Curve, error) {
	if err := shadow.CheckCurve(request); err != nil {
		return nil, err
	}
	rule, saved, err := s.standIn(ctx, request.GetRule())
	if err != nil {
		return nil, err
	}
	// The curve of a saved rule passes through its report, whose windows began anew when it was loaded.
	if sameRule(rule, saved) {
		rule.SinceVersion = saved.GetSinceVersion()
	}
	request = &weirv1.GetCurveRequest{Rule: rule, Limits: request.GetLimits()}
	return ask[*weirv1.Curve](ctx, s, question{keyOf(request), func(ctx context.Context, _ func(float64)) (proto.Message, error) {
		return shadow.Curve(ctx, s.history, request)
	}}, nil)
}

// Suggest implements weirv1.EvidenceServiceServer.
func (s *Service) Suggest(ctx context.Context, request *weirv1.SuggestRequest) (*weirv1.Suggestion, error) {
	if err := shadow.CheckSuggest(request); err != nil {
		return nil, err
	}
	return ask[*weirv1.Suggestion](ctx, s, question{keyOf(request), func(ctx context.Context, _ func(float64)) (proto.Message, error) {
		return shadow.Suggest(ctx, s.history, request)
	}}, nil)
}

// deliver returns the report of a rule's current revision, and marks it seen if the caller is an
// admin who is still waiting. The mark comes first, so that the caller can enforce on receipt.
func (s *Service) deliver(ctx context.Context, name string, progress func(float64) error) (*weirv1.Report, error) {
	if err := authz.CheckName(name); err != nil {
		return nil, err
	}
	rule, err := s.rules.GetRule(ctx, name)
	for err == nil {
		var report *weirv1.Report
		if report, err = ask[*weirv1.Report](ctx, s, s.reportQuestion(rule), progress); err != nil {
			break
		}
		if caller := access.From(ctx); caller.Role == access.Admin {
			if err = s.rules.MarkReportSeen(ctx, rule.GetId(), rule.GetRevision(), caller.Name); err != nil {
				break
			}
		}
		replayed := rule
		// If the rule was edited meanwhile, this report is of a revision that is gone.
		if rule, err = s.rules.GetRule(ctx, name); err == nil && rule.GetId() == replayed.GetId() && rule.GetRevision() == replayed.GetRevision() {
			report.Rule = rule
			return report, nil
		}
	}
	return nil, err
}

func (s *Service) preview(ctx context.Context, spec *weirv1.Rule, progress func(float64) error) (*weirv1.Report, error) {
	if _, err := authz.NewRule(spec); err != nil {
		return nil, err
	}
	rule, _, err := s.standIn(ctx, spec)
	if err != nil {
		return nil, err
	}
	return ask[*weirv1.Report](ctx, s, s.reportQuestion(rule), progress)
}

// standIn returns spec as an unsaved rule. If a saved rule has its name, it takes that rule's id,
// so that replay does not stack it on that rule's refusals.
func (s *Service) standIn(ctx context.Context, spec *weirv1.Rule) (rule, saved *weirv1.Rule, err error) {
	rule = definition(spec)
	if rule.GetName() == "" {
		return rule, nil, nil
	}
	rules, err := s.rules.ListRules(ctx)
	for _, saved := range rules {
		if saved.GetName() == rule.GetName() {
			rule.Id = saved.GetId()
			return rule, saved, nil
		}
	}
	return rule, nil, err
}

// definition copies the fields that a rule's author sets.
func definition(r *weirv1.Rule) *weirv1.Rule {
	return &weirv1.Rule{
		Name: r.GetName(), Route: r.GetRoute(), Host: r.GetHost(), MaxRequests: r.GetMaxRequests(), WindowSec: r.GetWindowSec(),
		KeyBy: r.GetKeyBy(), Action: r.GetAction(), DelayMs: r.GetDelayMs(), BlockSec: r.GetBlockSec(), Exempt: r.GetExempt(),
	}
}

func sameRule(a, b *weirv1.Rule) bool {
	first, firstErr := authz.NewRule(definition(a))
	second, secondErr := authz.NewRule(definition(b))
	return firstErr == nil && secondErr == nil && reflect.DeepEqual(first, second)
}

// reportQuestion leaves out the rule's mode and the like, which change no count.
func (s *Service) reportQuestion(r *weirv1.Rule) question {
	rule := definition(r)
	rule.Id, rule.Revision, rule.SinceVersion, rule.CreatedAt = r.GetId(), r.GetRevision(), r.GetSinceVersion(), r.GetCreatedAt()
	return question{keyOf(rule), func(ctx context.Context, progress func(float64)) (proto.Message, error) {
		return shadow.Report(ctx, s.history, rule, progress)
	}}
}

func keyOf(request proto.Message) string { return fmt.Sprintf("%T %v", request, request) }

func ask[M proto.Message](ctx context.Context, s *Service, q question, progress func(float64) error) (M, error) {
	answer, err := s.replays.ask(ctx, q, func() { s.ahead.drop(q.key) }, progress)
	if err == nil {
		err = ctx.Err() // A caller who has gone is delivered nothing.
	}
	if err != nil {
		var none M
		return none, err
	}
	return answer.(M), nil //nolint:forcetypeassert // The key names the type.
}
