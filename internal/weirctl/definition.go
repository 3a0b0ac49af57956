package weirctl

import (
	"fmt"

	"example.com/weir/internal/ruletext"
	weirv1 "example.com/weir/proto/weir/v1"
)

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
	for _, field := range ruletext.Fields {
		change := fieldChange{Field: field.Key, To: field.Get(to)}
		if from != nil {
			change.From = field.Get(from)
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
	for _, field := range ruletext.Fields {
		if value := field.Get(r); value != "" {
			args = append(args, "--"+field.Flag, value)
		}
	}
	return args
}
