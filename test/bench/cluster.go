package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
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

// topic is a topic on a cluster.
type topic struct {
	*cluster
	name    string
	leaders []string // the address of each partition's
	// compacted allows gaps between offsets.
	compacted bool
	readFrom  int64
}

// createTopic returns once every partition has committed one record, which means that its followers are fetching.
func (c *cluster) createTopic(ctx context.Context, partitions int, config map[string]string) (*topic, error) {
	c.topics++
	t := &topic{cluster: c, name: fmt.Sprintf("bench-%04d", c.topics)}
	req := rig.Topic{Name: t.name, Partitions: int32(partitions), Factor: int16(len(c.Nodes)), Config: config}.CreateRequest()
	err := retry(ctx, func(ctx context.Context) error {
		resp, err := ask[*kmsg.CreateTopicsResponse](ctx, c.Node(1).Address, req)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	})
	if err != nil {
		return nil, err
	}
	return t, t.writeEach(ctx, c.Node(1), partitions)
}

func (t *topic) describe(ctx context.Context, via *rig.Process) ([]kmsg.MetadataResponseTopicPartition, error) {
	resp, err := ask[*kmsg.MetadataResponse](ctx, via.Address, &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &t.name}}})
	if err != nil {
		return nil, err
	}
	return resp.Topics[0].Partitions, kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// findLeaders asks one node who leads.
func (t *topic) findLeaders(ctx context.Context, via *rig.Process) error {
	partitions, err := t.describe(ctx, via)
	t.leaders = make([]string, len(partitions))
	for _, p := range partitions {
		if p.Leader < 0 {
			return kerr.LeaderNotAvailable
		}
		t.leaders[p.Partition] = t.Node(int(p.Leader)).Address
	}
	return err
}

func (t *topic) writeOne(ctx context.Context, via *rig.Process, partition int32) error {
	if err := t.findLeaders(ctx, via); err != nil {
		return err
	}
	resp, err := ask[*kmsg.ProduceResponse](ctx, t.leaders[partition], rig.ProduceRequest(t.name, partition, -1, encodeBatch(workload{records: 1, valueBytes: 1})))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (t *topic) delete(ctx context.Context) error {
	resp, err := ask[*kmsg.DeleteTopicsResponse](ctx, t.Node(1).Address, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{t.name}, TimeoutMillis: 30_000})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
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

// elections returns a sum that rises with every election of a controller, or of a leader of this topic.
func (t *topic) elections(ctx context.Context) (int, error) {
	if len(t.Nodes) == 1 {
		return 0, nil
	}
	_, sum, quorumErr := t.quorum(ctx)
	partitions, err := t.describe(ctx, t.Node(1))
	for _, p := range partitions {
		sum += p.LeaderEpoch
	}
	return int(sum), errors.Join(quorumErr, err)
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

// writeEach has a record committed in each partition, in requests of up to a thousand.
func (t *topic) writeEach(ctx context.Context, via *rig.Process, partitions int) error {
	left := make([]int32, partitions)
	for p := range left {
		left[p] = int32(p)
	}
	record := encodeBatch(workload{records: 1, valueBytes: 100})
	for giveUp := time.Now().Add(5 * time.Minute); len(left) > 0; {
		failure := t.findLeaders(ctx, via)
		byLeader := map[string][]kmsg.ProduceRequestTopicPartition{}
		var failed []int32
		for _, p := range left {
			if int(p) < len(t.leaders) && t.leaders[p] != "" {
				byLeader[t.leaders[p]] = append(byLeader[t.leaders[p]], kmsg.ProduceRequestTopicPartition{Partition: p, Records: record})
			} else {
				failed = append(failed, p)
			}
		}
		for address, all := range byLeader {
			for some := range slices.Chunk(all, 1000) {
				req := rig.ProduceRequest(t.name, 0, -1, nil)
				req.Topics[0].Partitions = some
				resp, err := ask[*kmsg.ProduceResponse](ctx, address, req)
				for i, asked := range some {
					if err != nil {
						failed, failure = append(failed, asked.Partition), err
					} else if answer := resp.Topics[0].Partitions[i]; answer.ErrorCode != 0 {
						failed, failure = append(failed, answer.Partition), kerr.ErrorForCode(answer.ErrorCode)
					}
				}
			}
		}
		if left = failed; len(left) > 0 {
			if time.Sleep(20 * time.Millisecond); time.Now().After(giveUp) || ctx.Err() != nil {
				return fmt.Errorf("%d partitions take no writes: %w", len(left), failure)
			}
		}
	}
	return nil
}
