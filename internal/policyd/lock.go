package policyd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// lockDataDir keeps a second policyd off SQLite files that are in use. It would not wake the first's
// long polls, and could put a restored backup in place beneath it.
func (d *daemon) lockDataDir(context.Context) error {
	if d.config.Database.URL != "" {
		return nil
	}
	path := d.config.Database.DataDir
	if err := os.MkdirAll(path, 0o700); err != nil {
		return fmt.Errorf("--data-dir %q: %w", path, err)
	}
	// A file of its own, because sqldb locks the directory while it opens a database.
	lock, err := os.OpenFile(filepath.Join(path, "policyd.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return fmt.Errorf("--data-dir %q: %w", path, err)
	}
	d.closers = append(d.closers, lock.Close)
	// Any other error means that the file system has no locks, which is no reason to stop.
	if errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		return fmt.Errorf("--data-dir %q is in use by another policyd: stop that one, or give both a --database-url", path)
	}
	return nil
}
