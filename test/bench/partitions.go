package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// topicPartitions is the most that Kafka creates in one request.
const topicPartitions = 5000

// wide is many partitions, in several topics.
type wide []*topic

func (c *cluster) createWide(ctx context.Context, partitions int) (w wide, err error) {
	for range partitions / topicPartitions {
		t := c.nextTopic()
		if err := t.create(ctx, topicPartitions, len(c.Nodes), nil); err != nil {
			return nil, err
		}
		w = append(w, t)
	}
	return w, w.each(func(t *topic) error {
		return retry(ctx, func(ctx context.Context) error { return t.findLeaders(ctx, c.Node(1)) })
	})
}

func (w wide) each(do func(*topic) error) error {
	for _, t := range w {
		if err := do(t); err != nil {
			return err
		}
	}
	return nil
}

func (w wide) write(ctx context.Context, via *rig.Process) error {
	return w.each(func(t *topic) error { return t.writeEach(ctx, via, topicPartitions) })
}

// withFewFiles runs a program under a limit of 4,096 open files.
func withFewFiles(program rig.Program) rig.Program {
	server := program.Server
	program.Server = func(file string) *exec.Cmd {
		return exec.Command("sh", append([]string{"-c", `ulimit -n 4096 && exec "$@"`, "sh"}, server(file).Args...)...)
	}
	return program
}

// measurePartitions gives Kafka a tenth of the partitions and no limit of files, since it keeps each log open.
func measurePartitions(ctx context.Context, b *bench, _ []*cluster) error {
	for _, program := range b.programs {
		sizes := []int{10_000}
		if program.Name == "Klamm" {
			program, sizes = withFewFiles(program), []int{10_000, 100_000}
		}
		for _, partitions := range sizes {
			if err := b.onFresh(ctx, program, 1, func(c *cluster) error { return c.holdMany(ctx, partitions) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) holdMany(ctx context.Context, partitions int) error {
	const settling, idling = 15 * time.Second, 30 * time.Second // past the background sync, and over two of upkeep's passes
	var w wide
	var idleCPU time.Duration
	var peak int
	node := c.Node(1)
	seconds, err := timed(
		func() (err error) { w, err = c.createWide(ctx, partitions); return err },
		func() error { return w.write(ctx, node) },
		func() error {
			time.Sleep(settling)
			before := c.cpu()
			time.Sleep(idling)
			idleCPU, peak = c.cpu()-before, c.peakMiB()
			return nil
		},
		func() error {
			node.Terminate()
			return errors.Join(c.Start(ctx), w.each(func(t *topic) error { return t.awaitEnds(ctx, 1) }))
		})
	if err == nil {
		fmt.Printf("partitions %s  %d: created in %.2f s, written in %.2f s, idle at %.1f%% of a core, restarted in %.2f s, peak %d MiB\n",
			c.name, partitions, seconds[0], seconds[1], 100*idleCPU.Seconds()/idling.Seconds(), seconds[3], max(peak, c.peakMiB()))
	}
	return err
}

// awaitEnds waits until a lone broker says of every partition that it has so many records.
func (t *topic) awaitEnds(ctx context.Context, records int64) error {
	req := t.endsRequest(topicPartitions)
	return retry(ctx, func(ctx context.Context) error {
		resp, err := ask[*kmsg.ListOffsetsResponse](ctx, t.Node(1).Address, req)
		if err != nil {
			return err
		}
		for _, p := range resp.Topics[0].Partitions {
			if p.ErrorCode != 0 || p.Offset < records {
				return fmt.Errorf("partition %d ends at %d, with error %d", p.Partition, p.Offset, p.ErrorCode)
			}
		}
		return nil
	})
}

// measureWideFailover times from kill -9 of the active controller until each partition has a living leader, and
// until each has committed a record. Kafka gets a sixth of the partitions, for want of memory maps.
func measureWideFailover(ctx context.Context, b *bench, _ []*cluster) error {
	for _, program := range b.programs {
		partitions := 30_000
		if program.Name == "Kafka" {
			partitions /= 6
		}
		err := b.onFresh(ctx, program, 3, func(c *cluster) error {
			w, err := c.createWide(ctx, partitions)
			if err != nil {
				return err
			}
			if err := errors.Join(w.write(ctx, c.Node(1)), w.each(func(t *topic) error { return t.awaitInSync(ctx) })); err != nil {
				return err
			}
			time.Sleep(15 * time.Second) // for the new directories to be written back
			healthy, writeErr := timed(func() error { return w.write(ctx, c.Node(1)) })
			time.Sleep(15 * time.Second)
			controller, _, err := c.quorum(ctx)
			if err = errors.Join(err, writeErr); err != nil {
				return err
			}
			victim, witness := c.Node(controller), c.Nodes[controller%len(c.Nodes)]
			seconds, err := timed(func() error {
				victim.Kill()
				return w.each(func(t *topic) error { return t.awaitLeadersWithout(ctx, victim, witness) })
			}, func() error { return w.write(ctx, witness) })
			if err == nil {
				fmt.Printf("failover30k %s  %d partitions: leaders in %.2f s, a record in each %.2f s later (%.2f s with all up)\n",
					c.name, partitions, seconds[0], seconds[1], healthy[0])
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
