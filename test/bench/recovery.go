package main

import (
	"context"
	"errors"
	"fmt"
)

// measureRecovery times from the start of a process that was killed with 10 GiB of log, the last of it unsynced,
// until it has served the last record and taken another.
func measureRecovery(ctx context.Context, b *bench, _ []*cluster) error {
	const wantBytes = 10 << 30
	w := bulk
	for _, program := range b.programs {
		err := b.onFresh(ctx, program, 1, func(c *cluster) error {
			t, err := c.createTopic(ctx, w.partitions, nil)
			if err != nil {
				return err
			}
			records, err := w.fillTo(ctx, t, wantBytes)
			if err != nil {
				return err
			}
			c.Node(1).Kill()
			seconds, err := timed(func() error { return errors.Join(c.Start(ctx), t.writeEach(ctx, c.Node(1), w.partitions)) })
			if err != nil {
				return err
			}
			fmt.Printf("recovery  %s  %.2f s after kill -9 with %.1f GiB\n", c.name, seconds[0], float64(records)*float64(w.valueBytes)/(1<<30))
			return t.verify(ctx, records+2*int64(w.partitions))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
