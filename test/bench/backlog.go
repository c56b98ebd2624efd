package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/wire"
)

// backlog is old data, and a reader that lags in it.
type backlog struct{ *topic }

const (
	backlogGiB            = 1
	backlogBytesPerSecond = 50_000_000
)

func (c *cluster) newBacklog(ctx context.Context) (*backlog, error) {
	t, _, err := fillLog(ctx, c, backlogGiB)
	unix.Sync()
	return &backlog{t}, err
}

// readDuring reads from the disk at a steady rate, the same for either broker, until work has ended.
func (b *backlog) readDuring(ctx context.Context, work func() error) error {
	ended := make(chan error, 1)
	err := b.evict()
	go func() { ended <- work() }()
	client := wire.NewClient(wire.DialTCP, b.leaders[0], "bench")
	defer client.Close()
	for due := time.Now(); err == nil; {
		err = b.readPartition(ctx, client, 0, func(read batch.Batch) error {
			if due = due.Add(time.Duration(len(read)) * time.Second / backlogBytesPerSecond); len(ended) > 0 {
				return io.EOF
			}
			if early := time.Until(due); early > 5*time.Millisecond {
				time.Sleep(early)
			}
			return nil
		})
	}
	if errors.Is(err, io.EOF) && len(ended) > 0 {
		err = nil
	}
	return errors.Join(err, <-ended)
}

// evict drops the segments from the page cache.
func (b *backlog) evict() error {
	segments, err := filepath.Glob(filepath.Join(b.Node(1).DataDir(), b.name+"-0", "*.log"))
	for _, segment := range segments {
		file, err := os.Open(segment)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()); err != nil {
			return err
		}
	}
	return err
}
