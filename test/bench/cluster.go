package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/harness"
)

// cluster is the processes of one broker program.
type cluster struct {
	*rig.Processes
	name   string
	topics int // how many it has made
	// A lone node also listens with TLS.
	secureAddress, certificateFile string
}

func startCluster(ctx context.Context, program rig.Program, dir string, nodes int) (*cluster, error) {
	c, err := newCluster(program, dir, nodes)
	if err != nil {
		return nil, err
	}
	if err := c.Start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// newCluster starts nothing. Kafka ignores the settings of Klamm's HTTP listener.
func newCluster(program rig.Program, dir string, nodes int) (*cluster, error) {
	// A finished round's files go at once, so that writing them back does not slow the next.
	properties := map[string]string{"log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0", "http.profiling": "true"}
	// Kafka's buffers have a fixed size by default. This has the kernel size them, as it does Klamm's.
	for _, key := range []string{"socket.send.buffer.bytes", "socket.receive.buffer.bytes", "replica.socket.receive.buffer.bytes"} {
		properties[key] = "-1"
	}
	if nodes == 1 {
		maps.Copy(properties, harness.LoneBroker())
	}
	processes, err := rig.NewProcesses(program, dir, rig.Combined(nodes, properties))
	if err != nil {
		return nil, err
	}
	c := &cluster{Processes: processes, name: program.Name}
	for _, p := range c.Nodes {
		if p.Properties["http.listener"], err = c.Reserve(); err != nil {
			break
		}
	}
	if err == nil && nodes == 1 {
		err = c.addTLSListener()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func ask[Response kmsg.Response](ctx context.Context, address string, req kmsg.Request) (none Response, err error) {
	client := wire.NewClient(wire.DialTCP, address, "bench")
	defer client.Close()
	resp, err := client.Request(ctx, req)
	if err != nil {
		return none, err
	}
	return resp.(Response), nil
}

// retry calls try until it succeeds, for a minute at most.
func retry(ctx context.Context, try func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// quorum returns the active controller and its epoch.
func (c *cluster) quorum(ctx context.Context) (leader int, epoch int32, err error) {
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}
	err = retry(ctx, func(ctx context.Context) error {
		resp, err := ask[*kmsg.DescribeQuorumResponse](ctx, c.Node(1).Address, req)
		if err != nil || len(resp.Topics) == 0 {
			return errors.Join(err, errors.New("the quorum is not described"))
		}
		p := resp.Topics[0].Partitions[0]
		leader, epoch = int(p.LeaderID), p.LeaderEpoch
		return kerr.ErrorForCode(p.ErrorCode)
	})
	return leader, epoch, err
}

// onFresh runs a measurement on a cluster of its own, since it leaves one unfit for others.
func (b *bench) onFresh(ctx context.Context, program rig.Program, nodes int, measure func(*cluster) error) error {
	dir, err := os.MkdirTemp(b.dir, "fresh-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	unix.Sync()
	c, err := startCluster(ctx, program, dir, nodes)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := measure(c); err != nil {
		return fmt.Errorf("on %s: %w", c.name, err)
	}
	return nil
}
