package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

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
