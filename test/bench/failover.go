package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

const failoverPartitions = 6

// outage breaks one node under a healthy topic, mends it again, and returns how long writes were stopped.
type outage func(ctx context.Context, t *topic, victim *rig.Process) (time.Duration, error)

func measureFailover(ctx context.Context, b *bench, clusters []*cluster) error {
	return measureOutages(ctx, b, clusters, "failover", killAndWrite)
}

func measureCut(ctx context.Context, b *bench, clusters []*cluster) error {
	return measureOutages(ctx, b, clusters, "cut", pauseAndWrite)
}

func measureOutages(ctx context.Context, b *bench, clusters []*cluster, name string, cause outage) error {
	for _, c := range clusters {
		for step, role := range []string{"the active controller", "another node"} {
			var seconds []float64
			for range b.rounds {
				controller, _, err := c.quorum(ctx)
				if err != nil {
					return err
				}
				stopped, err := c.runOutage(ctx, c.Nodes[(controller-1+step)%len(c.Nodes)], cause)
				if err != nil {
					return fmt.Errorf("on %s: %w", c.name, err)
				}
				seconds = append(seconds, stopped.Seconds())
			}
			_, text := spread("%.2f", seconds)
			fmt.Printf("%-9s %s  %s s, losing %s\n", name, c.name, text, role)
		}
	}
	return nil
}

func (c *cluster) runOutage(ctx context.Context, victim *rig.Process, cause outage) (time.Duration, error) {
	t, err := c.createTopic(ctx, failoverPartitions, map[string]string{"min.insync.replicas": "2"})
	if err != nil {
		return 0, err
	}
	if err := t.awaitInSync(ctx); err != nil {
		return 0, err
	}
	if !slices.Contains(t.leaders, victim.Address) {
		return 0, fmt.Errorf("node %d leads nothing", victim.ID)
	}
	stopped, err := cause(ctx, t, victim)
	if err != nil {
		return 0, err
	}
	return stopped, errors.Join(t.awaitInSync(ctx), t.delete(ctx))
}

// killAndWrite times from kill -9 until a connected, idempotent producer has had a new record acknowledged on
// every partition.
func killAndWrite(ctx context.Context, t *topic, victim *rig.Process) (time.Duration, error) {
	const backoff = 100 * time.Millisecond // the Java client's default
	client, err := kgo.NewClient(kgo.SeedBrokers(t.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(backoff), kgo.RetryBackoffFn(func(int) time.Duration { return backoff }))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	writeAll := func() error {
		var records []*kgo.Record
		for p := range int32(failoverPartitions) {
			records = append(records, &kgo.Record{Topic: t.name, Partition: p, Value: []byte("x")})
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	}
	if err := writeAll(); err != nil {
		return 0, err
	}
	start := time.Now()
	victim.Kill()
	if err := writeAll(); err != nil {
		return 0, err
	}
	stopped := time.Since(start)
	return stopped, t.Start(ctx, victim.ID)
}

// pauseAndWrite times from freezing a node until the others have committed a record on every partition. It asks
// them directly: how soon a client gives up on a silent connection is that client's request.timeout.ms.
func pauseAndWrite(ctx context.Context, t *topic, victim *rig.Process) (time.Duration, error) {
	witness := t.Nodes[victim.ID%len(t.Nodes)]
	start := time.Now()
	if err := victim.Pause(); err != nil {
		return 0, err
	}
	err := retry(ctx, func(ctx context.Context) error {
		if err := t.awaitLeadersWithout(ctx, victim, witness); err != nil {
			return err
		}
		_, err := together(failoverPartitions, func(p int) (int64, error) { return 0, new(*t).writeOne(ctx, witness, int32(p)) })
		return err
	})
	return time.Since(start), errors.Join(err, victim.Resume())
}

func (t *topic) awaitLeadersWithout(ctx context.Context, victim, witness *rig.Process) error {
	return retry(ctx, func(ctx context.Context) error {
		if err := t.findLeaders(ctx, witness); err != nil || slices.Contains(t.leaders, victim.Address) {
			return errors.Join(err, errors.New("the lost node still leads"))
		}
		return nil
	})
}
