package authz

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// FieldError is a value that was refused. Field has its JSON spelling.
type FieldError struct {
	Field, Value, Problem string
}

func (e *FieldError) Error() string {
	return fmt.Sprintf("%s %.120q %s", e.Field, e.Value, e.Problem)
}

// CheckName refuses a name that would not be safe in a URL, a header or a metric label.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return &FieldError{"name", name, "must be 1 to 63 letters, digits, dots, dashes or underscores, starting with a letter or digit"}
	}
	return nil
}

// CheckRange refuses a number outside [lowest, highest].
func CheckRange(field string, value, lowest, highest int64) error {
	if value < lowest || value > highest {
		return &FieldError{field, strconv.FormatInt(value, 10), fmt.Sprintf("must be from %d to %d", lowest, highest)}
	}
	return nil
}

// CheckOneOf refuses a value that is not among those allowed.
func CheckOneOf(field, value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return &FieldError{field, value, "must be one of " + strings.Join(allowed, ", ")}
	}
	return nil
}
