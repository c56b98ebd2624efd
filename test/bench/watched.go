package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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
