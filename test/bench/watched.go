package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// measureWatched compares small with and without watchers: a scrape, and two open pages of the console.
func measureWatched(ctx context.Context, b *bench, _ []*cluster) error {
	const interval = 3 * time.Second // the console's; Prometheus waits a minute by default
	return b.onKlamm(ctx, func(c *cluster) error {
		alone := func(limit time.Duration) (outcome, error) { return small.round(ctx, c, limit) }
		watched := func(limit time.Duration) (outcome, error) {
			watching := make(chan error, 1)
			go func() {
				var err error
				for start, at := time.Now(), min(limit, interval)/2; at < limit; at += interval {
					time.Sleep(time.Until(start.Add(at)))
					for _, path := range []string{"/metrics", "/", "/charts/throughput", "/charts/lag", "/topics"} {
						err = errors.Join(err, c.get(path, io.Discard))
					}
				}
				watching <- err
			}()
			o, err := alone(limit)
			return o, errors.Join(err, <-watching)
		}
		_, err := b.compare("watched", "record", entrant{"alone", c, alone}, entrant{"watched", c, watched})
		return err
	})
}

func (c *cluster) get(path string, body io.Writer) error {
	resp, err := http.Get("http://" + c.Node(1).Properties["http.listener"] + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, resp.Status)
	}
	_, err = io.Copy(body, resp.Body)
	return err
}

// profile saves a node's CPU and mutex profiles over rounds of a workload that are not measured.
func (w workload) profile(ctx context.Context, b *bench, c *cluster) error {
	saved := make(chan error, 1)
	go func() {
		kinds := []string{"profile", "mutex"}
		_, err := together(len(kinds), func(i int) (int64, error) {
			file, err := os.Create(filepath.Join(b.profileDir, w.name+"."+kinds[i]))
			if err != nil {
				return 0, err
			}
			return 0, errors.Join(c.get("/debug/pprof/"+kinds[i]+"?seconds=5", file), file.Close())
		})
		saved <- err
	}()
	for len(saved) == 0 {
		if _, err := w.round(ctx, c, b.round); err != nil {
			return err
		}
	}
	return <-saved
}
