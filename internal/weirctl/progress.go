package weirctl

import (
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progressDelay keeps a bar from flashing up for quick work.
const progressDelay = 300 * time.Millisecond

// progress is a bar on standard error. It draws only on a terminal.
type progress struct {
	mu      sync.Mutex                      // A read that was abandoned at Ctrl-C may still report.
	newBar  func() *progressbar.ProgressBar // Nil off a terminal.
	bar     *progressbar.ProgressBar
	started time.Time
	done    int64
}

// newProgress starts a bar for total steps, or a spinner if total is -1.
func (p *printer) newProgress(label string, total int64, options ...progressbar.Option) *progress {
	if !p.terminal {
		return &progress{}
	}
	options = append(options,
		progressbar.OptionSetWriter(p.w), progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionSetPredictTime(false))
	return &progress{started: time.Now(), newBar: func() *progressbar.ProgressBar { return progressbar.NewOptions64(total, options...) }}
}

// newShareProgress starts a bar that is moved by setShare.
func (p *printer) newShareProgress(label string) *progress { return p.newProgress(label, 1000) }

// setShare moves the bar to a share of the work, from 0 to 1.
func (p *progress) setShare(share float64) { p.move(func() { p.done = int64(share * 1000) }) }

func (p *progress) add(steps int64) { p.move(func() { p.done += steps }) }

func (p *progress) move(update func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	update()
	if p.bar == nil && p.newBar != nil && time.Since(p.started) > progressDelay {
		p.bar = p.newBar()
	}
	if p.bar != nil {
		_ = p.bar.Set64(p.done) // A bar that cannot be drawn is no reason to stop.
	}
}

// Write counts bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.add(int64(len(data)))
	return len(data), nil
}

// clear removes the bar from the screen.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	p.bar, p.newBar = nil, nil
}
