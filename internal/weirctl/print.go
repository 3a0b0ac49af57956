package weirctl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/weir/internal/apijson"
)

const (
	defaultWidth = 80
	maxWidth     = 120
)

// printer is the only way to the terminal. It escapes every character that is not printable, so
// that a path or a user agent can neither move the cursor nor forge a line.
type printer struct {
	w        io.Writer
	terminal bool
	width    int
	err      error // The first failed write.
}

func newPrinter(w io.Writer) *printer {
	p := &printer{w: w, width: defaultWidth}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.terminal = true
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			p.width = min(width, maxWidth)
		}
	}
	return p
}

func (p *printer) write(text string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, text)
	}
}

// linef prints one line.
func (p *printer) linef(format string, args ...any) {
	p.write(strings.TrimRight(printable(fmt.Sprintf(format, args...)), " ") + "\n")
}

func (p *printer) blank() { p.write("\n") }

// prosef prints a paragraph. It is wrapped on a terminal, and stays one line for grep elsewhere.
func (p *printer) prosef(format string, args ...any) {
	var line string
	for word := range strings.SplitSeq(fmt.Sprintf(format, args...), " ") {
		if p.terminal && line != "" && utf8.RuneCountInString(line+word) > p.width {
			p.linef("%s", line)
			line = ""
		}
		line += word + " "
	}
	p.linef("%s", line)
}

// next prints a command to run, on a line of its own so that it can be copied.
func (p *printer) next(purpose, commandLine string) {
	p.prosef("%s", purpose)
	p.linef("  %s", commandLine)
}

// table collects rows, and prints them in aligned columns.
type table struct {
	indent string
	right  []bool
	rows   [][]string
}

// newTable starts a table. A heading that begins with ">" is aligned to the right. If all
// headings are empty, there is no heading row.
func newTable(headings ...string) *table {
	t := &table{right: make([]bool, len(headings))}
	for i := range headings {
		headings[i], t.right[i] = strings.CutPrefix(headings[i], ">")
	}
	if strings.Join(headings, "") != "" {
		t.add(headings...)
	}
	return t
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.rows = append(t.rows, cells)
}

func (p *printer) table(t *table) {
	widths := make([]int, len(t.right))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range t.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			format := "%-*s"
			if t.right[i] {
				format = "%*s"
			}
			cells[i] = fmt.Sprintf(format, widths[i], cell)
		}
		p.linef("%s%s", t.indent, strings.Join(cells, "  "))
	}
}

// section prints an indented table under a title.
func (p *printer) section(title string, t *table) {
	p.blank()
	p.linef("%s", title)
	t.indent = "  "
	p.table(t)
}

// message prints an API message as the HTTP API would.
func (p *printer) message(m proto.Message) error {
	data, err := apijson.Marshal(m)
	if err != nil {
		return err
	}
	return p.json(data)
}

// json prints a document, indented. JSON allows C1 controls and direction marks in strings, and
// terminals obey them, so they are written as escapes.
func (p *printer) json(data []byte) error {
	var indented bytes.Buffer
	if err := json.Indent(&indented, bytes.TrimSpace(data), "", "  "); err != nil {
		return err
	}
	var out strings.Builder
	for _, c := range indented.String() {
		if c == '\n' || strconv.IsGraphic(c) {
			out.WriteRune(c)
			continue
		}
		for _, unit := range utf16.Encode([]rune{c}) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	p.write(out.String() + "\n")
	return nil
}

// printable writes control and format characters as Go escapes.
func printable(text string) string {
	var out strings.Builder
	for _, c := range text {
		if strconv.IsGraphic(c) {
			out.WriteRune(c)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(c), "'"))
		}
	}
	return out.String()
}

var plainWord = regexp.MustCompile(`^[\w./:,@+-][\w./:,@+=-]*$`)

// command gives a weirctl command line that is safe to paste into a shell.
func command(args ...string) string {
	line := "weirctl"
	for _, arg := range args {
		if !plainWord.MatchString(arg) {
			arg = "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(arg) + "'"
		}
		line += " " + arg
	}
	return line
}

// Times are in UTC, like the report's sentence.
const (
	secondLayout = "2006-01-02 15:04:05 MST"
	minuteLayout = "2006-01-02 15:04 MST"
	milliLayout  = "2006-01-02 15:04:05.000 MST"
)

func formatTime(t *timestamppb.Timestamp, layout string) string {
	if t == nil {
		return "-"
	}
	return t.AsTime().Format(layout)
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
