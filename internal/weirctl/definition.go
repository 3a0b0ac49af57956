package weirctl

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

var (
	windowRange = durationRange{time.Second, time.Second, authz.MaxWindowSec * time.Second}
	blockRange  = durationRange{time.Second, time.Second, authz.MaxBlockSec * time.Second}
	delayRange  = durationRange{time.Millisecond, time.Millisecond, authz.MaxDelayMs * time.Millisecond}
)

// ruleField is one part of a rule's definition, as text. Flags, rule files, diffs and printed
// commands all go through ruleFields.
type ruleField struct {
	key  string // In the API and in rule files.
	flag string
	get  func(*weirv1.Rule) string // Empty if unset.
	set  func(r *weirv1.Rule, text string) error
}

var ruleFields = []ruleField{
	{"route", "route", (*weirv1.Rule).GetRoute, func(r *weirv1.Rule, text string) error {
		r.Route = text
		return nil
	}},
	{"host", "host", (*weirv1.Rule).GetHost, func(r *weirv1.Rule, text string) error {
		r.Host = text
		return nil
	}},
	{"maxRequests", "max", func(r *weirv1.Rule) string { return strconv.Itoa(int(r.MaxRequests)) }, func(r *weirv1.Rule, text string) (err error) {
		r.MaxRequests, err = parseCount("maxRequests", text, authz.MaxRequestsLimit)
		return err
	}},
	durationField("windowSec", "window", windowRange, func(r *weirv1.Rule) *int32 { return &r.WindowSec }),
	{"keyBy", "key-by", (*weirv1.Rule).GetKeyBy, func(r *weirv1.Rule, text string) error {
		r.KeyBy = strings.TrimSpace(text)
		return refuseEmpty("keyBy", r.KeyBy, "must be source or route")
	}},
	{"action", "action", (*weirv1.Rule).GetAction, func(r *weirv1.Rule, text string) error {
		r.Action = strings.TrimSpace(text)
		return refuseEmpty("action", r.Action, "must be delay, reject or block")
	}},
	durationField("delayMs", "delay", delayRange, func(r *weirv1.Rule) *int32 { return &r.DelayMs }),
	durationField("blockSec", "block", blockRange, func(r *weirv1.Rule) *int32 { return &r.BlockSec }),
	{"exempt", "exempt", func(r *weirv1.Rule) string { return strings.Join(slices.Sorted(slices.Values(r.Exempt)), ",") }, func(r *weirv1.Rule, text string) error {
		r.Exempt = strings.Fields(strings.ReplaceAll(text, ",", " "))
		return nil
	}},
}

func durationField(key, flag string, allowed durationRange, field func(*weirv1.Rule) *int32) ruleField {
	get := func(r *weirv1.Rule) string {
		if *field(r) == 0 {
			return ""
		}
		return formatDuration(time.Duration(*field(r)) * allowed.unit)
	}
	return ruleField{key, flag, get, func(r *weirv1.Rule, text string) (err error) {
		*field(r), err = allowed.parse(key, text)
		return err
	}}
}

// refuseEmpty keeps an empty value, such as an unset shell variable, from taking the default.
func refuseEmpty(field, text, problem string) error {
	if text == "" {
		return &authz.FieldError{Field: field, Problem: problem}
	}
	return nil
}

// wholeNumber allows groups of three digits, as weirctl itself prints numbers.
var wholeNumber = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}([,_]\d{3})+)$`)

// parseCount reads a whole number from 1 to highest. An error is an *authz.FieldError.
func parseCount(field, text string, highest int32) (int32, error) {
	digits := strings.TrimSpace(text)
	n, err := strconv.ParseInt(strings.NewReplacer(",", "", "_", "").Replace(digits), 10, 32)
	if err != nil || !wholeNumber.MatchString(digits) || n < 1 || n > int64(highest) {
		return 0, &authz.FieldError{Field: field, Value: text, Problem: fmt.Sprintf("must be a whole number from 1 to %d", highest)}
	}
	return int32(n), nil
}

// fieldChange is a difference between two definitions.
type fieldChange struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

func (c fieldChange) String() string {
	shown := func(value string) string {
		if value == "" {
			return "(none)"
		}
		return value
	}
	if c.From == "" {
		return c.Field + ": " + c.To
	}
	return fmt.Sprintf("%s: %s -> %s", c.Field, c.From, shown(c.To))
}

// diffRules compares two tidy definitions. A nil from has no values.
func diffRules(from, to *weirv1.Rule) []fieldChange {
	changes := []fieldChange{}
	for _, field := range ruleFields {
		change := fieldChange{Field: field.key, To: field.get(to)}
		if from != nil {
			change.From = field.get(from)
		}
		if change.From != change.To {
			changes = append(changes, change)
		}
	}
	return changes
}

// definitionArgs gives the flags of `rule create` for r.
func definitionArgs(r *weirv1.Rule) []string {
	var args []string
	for _, field := range ruleFields {
		if value := field.get(r); value != "" {
			args = append(args, "--"+field.flag, value)
		}
	}
	return args
}
