package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/harness"
)

const (
	mirroredPartitions = 4
	mirroredBatches    = 8000 // for each partition
)

// copier is one way to copy a topic.
type copier struct {
	name string
	to   *cluster
	// start begins a copy under some name, and returns the process that does the work, if it has one of its own.
	start func(from *topic, round int) (name string, process *exec.Cmd, err error)
}

// measureMirror copies one topic of a Kafka broker in each of three ways.
func measureMirror(ctx context.Context, b *bench, clusters []*cluster) error {
	if len(clusters) < 2 {
		return errors.New("it needs both brokers")
	}
	kafka, klamm := clusters[0], clusters[1]
	second, err := startCluster(ctx, harness.Kafka(kafkaFlags), filepath.Join(b.dir, "destination"), 1)
	if err != nil {
		return err
	}
	defer second.Close()
	source, err := kafka.createTopic(ctx, mirroredPartitions, nil)
	if err != nil {
		return err
	}
	random, batches := rand.New(rand.NewPCG(1, 2)), make([][]byte, 64)
	for i := range batches {
		batches[i] = eventBatch(random)
	}
	if err := source.fill(ctx, mirroredBatches, batches...); err != nil {
		return err
	}
	copiers := []copier{b.mirrorMaker2(second), b.mirrorMaker(second), linkCopier(ctx, klamm)}
	outcomes := make([][]outcome, len(copiers))
	for round := range b.rounds {
		for i, c := range copiers {
			o, err := c.copy(ctx, source, round, mirroredPartitions*(mirroredBatches*eventsPerBatch+1))
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			outcomes[i] = append(outcomes[i], o)
		}
	}
	var baseRate, baseCost float64
	for i, c := range copiers {
		rate, text, cost := summarize(outcomes[i])
		if i == 0 {
			baseRate, baseCost = rate, cost
		}
		fmt.Printf("mirror    %-13s %s records/s (%.1f times), %.3f µs of CPU a record (%.3f times)\n", c.name, text, rate/baseRate, cost, cost/baseCost)
	}
	return source.delete(ctx)
}

// copy times the second half of a copy, by which a JVM has warmed up. The CPU is that of both brokers and the copier.
func (c copier) copy(ctx context.Context, from *topic, round int, total int64) (o outcome, err error) {
	if err := exec.Command("sync").Run(); err != nil {
		return o, err
	}
	name, process, err := c.start(from, round)
	if err != nil {
		return o, err
	}
	cpu := func() time.Duration { return from.cpu() + c.to.cpu() }
	stop := func() error { return commandLink(ctx, c.to, admin.LinkCommand{Verb: admin.LinkDelete, Force: true}) }
	if process != nil {
		if rig.DieWithParent(process); process.Start() != nil {
			return o, fmt.Errorf("%s does not start", process.Path)
		}
		cpu = func() time.Duration { return from.cpu() + c.to.cpu() + cpuOf(process.Process.Pid) }
		stop = func() error {
			defer process.Wait() //nolint:errcheck // it is killed
			return process.Process.Kill()
		}
	}
	copied := &topic{cluster: c.to, name: name}
	half, err := copied.awaitRecords(ctx, len(from.leaders), total/2)
	if err == nil {
		began, cpuBefore := time.Now(), cpu()
		_, err = copied.awaitRecords(ctx, len(from.leaders), total)
		o = outcome{records: total - half, elapsed: time.Since(began), cpu: cpu() - cpuBefore}
	}
	if err = errors.Join(err, stop()); err != nil {
		return o, err
	}
	return o, errors.Join(copied.findLeaders(ctx, c.to.Node(1)), copied.verify(ctx, total), copied.delete(ctx))
}

// awaitRecords waits until a topic of a lone broker has at least that many records, and returns how many it has.
func (t *topic) awaitRecords(ctx context.Context, partitions int, want int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	req := t.endsRequest(partitions)
	client := wire.NewClient(wire.DialTCP, t.Node(1).Address, "bench")
	defer client.Close()
	// It asks less often as time passes, so as to take next to nothing from a slow copier.
	for began := time.Now(); ; time.Sleep(min(2*time.Millisecond+time.Since(began)/200, 50*time.Millisecond)) {
		resp, err := client.Request(ctx, req)
		if err != nil {
			return 0, fmt.Errorf("waiting for %d records in %s: %w", want, t.name, err)
		}
		var have int64
		for _, p := range resp.(*kmsg.ListOffsetsResponse).Topics[0].Partitions {
			have += max(0, p.Offset)
		}
		if have >= want {
			return have, nil
		}
	}
}

func commandLink(ctx context.Context, at *cluster, command admin.LinkCommand) error {
	broker := wire.NewClient(wire.DialTCP, at.Node(1).Address, "bench")
	defer broker.Close()
	command.Name = "bench"
	_, err := admin.CommandLinks(ctx, broker, command)
	return err
}

func linkCopier(ctx context.Context, to *cluster) copier {
	return copier{"link", to, func(from *topic, _ int) (string, *exec.Cmd, error) {
		command := admin.LinkCommand{Verb: admin.LinkCreate, Source: &from.Node(1).Address, Topics: &from.name, Prefix: "copy."}
		return "copy." + from.name, nil, commandLink(ctx, to, command)
	}}
}

// Both mirrors get these, which are the usual advice for throughput.
var (
	tunedProducer = []string{"compression.type=zstd", "batch.size=524288", "linger.ms=20"}
	tunedConsumer = []string{"max.partition.fetch.bytes=4194304"}
)

func (b *bench) writeLines(name string, lines ...string) (string, error) {
	path := filepath.Join(b.dir, name)
	return path, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

func (b *bench) mirrorMaker2(to *cluster) copier {
	return copier{"MirrorMaker 2", to, func(from *topic, round int) (string, *exec.Cmd, error) {
		a := fmt.Sprint("a", round) // a new source has no progress to go on from
		lines := []string{
			"clusters=" + a + ",b", a + ".bootstrap.servers=" + from.Node(1).Address, "b.bootstrap.servers=" + to.Node(1).Address,
			a + "->b.enabled=true", "topics=" + from.name, "tasks.max=2", "emit.heartbeats.enabled=false", "emit.checkpoints.enabled=false",
			a + ".consumer.max.poll.records=5000", "sync.topic.acls.enabled=false", "replication.factor=1", "offset.storage.partitions=1", "status.storage.partitions=1",
		}
		for _, internal := range []string{"checkpoints.topic", "heartbeats.topic", "offset-syncs.topic", "config.storage", "offset.storage", "status.storage"} {
			lines = append(lines, internal+".replication.factor=1")
		}
		for _, line := range tunedProducer {
			lines = append(lines, "b.producer."+line)
		}
		for _, line := range tunedConsumer {
			lines = append(lines, a+".consumer."+line)
		}
		file, err := b.writeLines("mm2.properties", lines...)
		flags := append([]string{"-Dlog4j2.level=OFF"}, kafkaFlags...)
		return a + "." + from.name, harness.Java(harness.Kafka41, flags, "org.apache.kafka.connect.mirror.MirrorMaker", file), err
	}}
}

func (b *bench) mirrorMaker(to *cluster) copier {
	return copier{"mirror-maker", to, func(from *topic, round int) (string, *exec.Cmd, error) {
		consumer, consumerErr := b.writeLines("consumer.properties", append(tunedConsumer, "bootstrap.servers="+from.Node(1).Address, fmt.Sprint("group.id=round-", round))...)
		producer, producerErr := b.writeLines("producer.properties", append(tunedProducer, "bootstrap.servers="+to.Node(1).Address)...)
		process := exec.Command(b.programs[1].Server("").Path, "mirror-maker", "--consumer.config", consumer, "--producer.config", producer,
			"--include", from.name, "--num.streams", "2")
		process.Stderr = os.Stderr
		return from.name, process, errors.Join(consumerErr, producerErr)
	}}
}
