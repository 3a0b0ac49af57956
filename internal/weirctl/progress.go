package weirctl

import (
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

// shareSteps is the total of a bar that is moved by setShare.
const shareSteps = 1000

// progress is a bar that draws only on a terminal. A bar that cannot be drawn is no reason to
// stop, so its errors are dropped.
type progress struct {
	mu  sync.Mutex               // A read that was abandoned at Ctrl-C may still report.
	bar *progressbar.ProgressBar // Nil off a terminal, and once cleared.
}

// newProgress starts a bar for total steps, or a spinner if total is -1.
func (p *printer) newProgress(label string, total int64, options ...progressbar.Option) *progress {
	if !p.terminal || total == 0 {
		return &progress{}
	}
	return &progress{bar: progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(p.w), progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionUseANSICodes(true), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionSetPredictTime(false), progressbar.OptionSetRenderBlankState(true))...)}
}

func (p *printer) newReplayProgress() *progress {
	return p.newProgress("Replaying (Ctrl-C cancels)", shareSteps)
}

// waitFor names work that reports no progress, for as long as it runs.
func waitFor[T any](p *printer, label string, work func() (T, error)) (T, error) {
	defer p.newProgress(label+" (Ctrl-C cancels)", -1, progressbar.OptionSetElapsedTime(false)).clear()
	return work()
}

func (p *progress) draw(change func(*progressbar.ProgressBar) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = change(p.bar)
	}
}

// setShare moves the bar to a share of the work, from 0 to 1.
func (p *progress) setShare(share float64) {
	p.draw(func(bar *progressbar.ProgressBar) error { return bar.Set(int(share * shareSteps)) })
}

func (p *progress) add(steps int) {
	p.draw(func(bar *progressbar.ProgressBar) error { return bar.Add(steps) })
}

// Write counts bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.add(len(data))
	return len(data), nil
}

// clear removes the bar from the screen.
func (p *progress) clear() {
	p.draw(func(bar *progressbar.ProgressBar) error {
		p.bar = nil
		return bar.Clear()
	})
}
