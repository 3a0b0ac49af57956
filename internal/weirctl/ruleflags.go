package weirctl

import (
	"errors"
	"strings"

	"example.com/weir/authz"
	"example.com/weir/internal/rulespec"
	"example.com/weir/internal/ruletext"
	weirv1 "example.com/weir/proto/weir/v1"
)

// trafficFlags are the flags that choose which requests are counted, and over how long. In these and
// in ruleFlags, nil is a flag that was not given.
type trafficFlags struct {
	Route  *string  `placeholder:"'METHOD /path'" help:"Method and path template: {name} is one segment, a final ** any rest, method * any method."`
	Host   *string  `placeholder:"HOST" help:"Only requests to this host. The default is any host."`
	Window *string  `placeholder:"DURATION" help:"Length of the window, 1s to 24h. The default is 60s."`
	Exempt []string `placeholder:"CIDR" sep:"none" help:"Addresses or CIDRs that are never counted. Repeat it, or use commas."`
}

// ruleFlags are the flags that define a rule.
type ruleFlags struct {
	Max *string `placeholder:"N" help:"Requests allowed in one window."`
	trafficFlags
	KeyBy  *string `placeholder:"source|route" help:"One window for each client address (source, the default), or one for the whole route."`
	Action *string `placeholder:"delay|reject|block" help:"What happens over the limit. The default is reject."`
	Delay  *string `placeholder:"DURATION" help:"How long the action delay holds a request, 1ms to 5s. The default is 1s."`
	Block  *string `placeholder:"DURATION" help:"Cooldown of the action block, 1s to 24h. The default is 10m."`
}

// given maps each flag to its value, or to nil.
func (f *ruleFlags) given() map[string]*string {
	values := map[string]*string{
		"route": f.Route, "host": f.Host, "max": f.Max, "window": f.Window,
		"key-by": f.KeyBy, "action": f.Action, "delay": f.Delay, "block": f.Block,
	}
	if f.Exempt != nil {
		values["exempt"] = new(strings.Join(f.Exempt, ","))
	}
	return values
}

// over returns a saved definition with the given flags laid over it.
func (f *ruleFlags) over(saved *weirv1.Rule) (*weirv1.Rule, error) {
	rule, err := rulespec.Tidy(saved)
	if err != nil {
		return nil, err
	}
	if f.Action != nil && !strings.EqualFold(*f.Action, rule.Action) {
		rule.DelayMs, rule.BlockSec = 0, 0
	}
	return f.fill(rule)
}

// define builds a new definition. name may be empty.
func (f *ruleFlags) define(name string) (*weirv1.Rule, error) {
	if f.Max == nil && f.Route != nil {
		return nil, hint(errors.New("--max is required: the requests allowed in one window"),
			"For a figure from your traffic:", command("suggest", "--route", *f.Route))
	}
	return f.defineUnlimited(name)
}

// defineUnlimited is define for commands that choose their own limits. Without --max, the limit is 0.
func (f *ruleFlags) defineUnlimited(name string) (*weirv1.Rule, error) {
	if f.Route == nil {
		return nil, errors.New("--route is required, such as --route 'POST /auth/login', or --route '* /**' for all traffic")
	}
	rule, err := f.fill(&weirv1.Rule{Name: name, MaxRequests: 1})
	if err == nil && f.Max == nil {
		rule.MaxRequests = 0
	}
	return rule, err
}

func (f *ruleFlags) fill(rule *weirv1.Rule) (*weirv1.Rule, error) {
	given := f.given()
	for _, field := range ruletext.Fields {
		if text := given[field.Flag]; text != nil {
			if err := field.Set(rule, *text); err != nil {
				return nil, asFlagError(err, given)
			}
		}
	}
	rule, err := rulespec.Tidy(rule)
	return rule, asFlagError(err, given)
}

// asFlagError restates a refused field as the flag and the value that the user typed.
func asFlagError(err error, given map[string]*string) error {
	refused, ok := errors.AsType[*authz.FieldError](err)
	if !ok {
		return err
	}
	restated := *refused
	restated.Problem = strings.NewReplacer("keyBy", "--key-by", "the action", "--action").Replace(refused.Problem)
	for _, field := range ruletext.Fields {
		if field.Key == refused.Field {
			restated.Field = "--" + field.Flag
			if text := given[field.Flag]; text != nil && field.Key != "exempt" {
				restated.Value = *text
			}
		}
	}
	return &restated
}

func (f *ruleFlags) empty() bool {
	for _, text := range f.given() {
		if text != nil {
			return false
		}
	}
	return true
}
