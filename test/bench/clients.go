package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/harness"
)

const (
	clientRecords    = 500_000
	clientPartitions = 4
)

// codecs are in the order of their numbers.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// trial is one way to run the clients against one broker.
type trial struct {
	*cluster
	isSecure bool
	codec    string
	events   string // a file of clientRecords lines
}

// clientRun is a process that writes or reads clientRecords.
type clientRun struct {
	name    string
	writes  bool
	command func(trial, *topic) *exec.Cmd
	// reported finds the records a second in its output. Without it the whole process is timed.
	reported *regexp.Regexp
}

var clientRuns = []clientRun{
	{"producer-perf-test", true, trial.javaProducer, regexp.MustCompile(fmt.Sprint(clientRecords) + ` records sent, ([\d.]+) records/sec`)},
	{"consumer-perf-test", false, trial.javaConsumer, regexp.MustCompile(`, ([\d.]+)\s*$`)}, // its rate after joining
	{"librdkafka producer", true, trial.kcatProducer, nil},
	{"librdkafka consumer", false, trial.kcatConsumer, nil},
}

// measureClients runs Kafka's own performance tools and librdkafka against each broker, over plaintext and TLS and
// with each codec, while a lagging reader reads old data.
func measureClients(ctx context.Context, b *bench, clusters []*cluster) error {
	var lines bytes.Buffer
	for random, i := rand.New(rand.NewPCG(1, 1)), 0; i < clientRecords; i++ {
		lines.Write(append(event(random), '\n'))
	}
	events := filepath.Join(b.dir, "events")
	if err := os.WriteFile(events, lines.Bytes(), 0o600); err != nil {
		return err
	}
	var backlogs []*backlog
	for _, c := range clusters {
		old, err := c.newBacklog(ctx)
		if err != nil {
			return err
		}
		backlogs = append(backlogs, old)
		for start := time.Now(); err == nil && c.name == "Kafka" && time.Since(start) < b.warm; {
			for _, codec := range codecs {
				_, runErr := trial{c, codec != "none", codec, events}.run(ctx, old)
				err = errors.Join(err, runErr)
			}
		}
		if err != nil {
			return err
		}
	}
	for _, isSecure := range []bool{false, true} {
		for _, codec := range codecs {
			if err := b.compareClients(ctx, trial{isSecure: isSecure, codec: codec, events: events}, backlogs); err != nil {
				return err
			}
		}
	}
	for _, old := range backlogs {
		if err := old.delete(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) compareClients(ctx context.Context, t trial, backlogs []*backlog) error {
	taken := make([][][]outcome, len(clientRuns))
	for r := range taken {
		taken[r] = make([][]outcome, len(backlogs))
	}
	for range b.rounds {
		for i, old := range backlogs {
			t.cluster = old.cluster
			outcomes, err := t.run(ctx, old)
			if err != nil {
				return err
			}
			for r, o := range outcomes {
				taken[r][i] = append(taken[r][i], o)
			}
		}
	}
	for r, run := range clientRuns {
		first, _, _ := summarize(taken[r][0])
		for i, old := range backlogs {
			rate, text, cost := summarize(taken[r][i])
			fmt.Printf("clients     %-9s %5.2f×  %s, %s, %s: %s records/s, %.2f µs of CPU a record\n",
				old.cluster.name, rate/first, run.name, t.protocol(), t.codec, text, cost)
		}
	}
	return nil
}

// run gives each producer a new topic, which the consumer after it reads.
func (t trial) run(ctx context.Context, old *backlog) (outcomes []outcome, err error) {
	properties := fmt.Appendf(nil, "security.protocol=%s\nssl.truststore.type=PEM\nssl.truststore.location=%s\ncompression.type=%s\n",
		t.protocol(), t.certificateFile, t.codec)
	if err := os.WriteFile(t.javaProperties(), properties, 0o600); err != nil {
		return nil, err
	}
	var written *topic
	for _, run := range clientRuns {
		if run.writes {
			if written, err = t.createTopic(ctx, clientPartitions, nil); err != nil {
				return nil, err
			}
		}
		o, err := t.time(ctx, run, written, old)
		if err == nil && run.writes {
			err = errors.Join(written.verify(ctx, clientRecords+clientPartitions), written.expectCodec(ctx, t.codec))
		} else if err == nil {
			err = written.delete(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("%s on %s, with %s and %s: %w", run.name, t.name, t.protocol(), t.codec, err)
		}
		outcomes = append(outcomes, o)
	}
	return outcomes, nil
}

func (t trial) time(ctx context.Context, run clientRun, written *topic, old *backlog) (outcome, error) {
	var output bytes.Buffer
	cmd := run.command(t, written)
	cmd.Stdout, cmd.Stderr = &output, &output
	rig.DieWithParent(cmd)
	o, err := t.timed(func() (int64, error) {
		return clientRecords, old.readDuring(ctx, func() error { return runBriefly(cmd) })
	})
	if err == nil && run.reported != nil {
		found := run.reported.FindSubmatch(output.Bytes())
		if found == nil || bytes.Contains(output.Bytes(), []byte("WARNING: Exiting before")) {
			return o, fmt.Errorf("it did not finish: %s", &output)
		}
		rate, _ := strconv.ParseFloat(string(found[1]), 64)
		o.elapsed = time.Duration(clientRecords / rate * float64(time.Second))
	}
	if err != nil {
		return o, fmt.Errorf("%w: %s", err, &output)
	}
	return o, nil
}

// runBriefly ends a client that retries for good.
func runBriefly(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	return cmd.Wait()
}

// expectCodec looks for one batch, since a client may send some as they are.
func (t *topic) expectCodec(ctx context.Context, codec string) error {
	client := wire.NewClient(wire.DialTCP, t.leaders[0], "bench")
	defer client.Close()
	for partition := range t.leaders {
		err := t.readPartition(ctx, client, partition, func(b batch.Batch) error {
			if b.Codec() == batch.Codec(slices.Index(codecs, codec)) {
				return io.EOF
			}
			return nil
		})
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return errors.New("no batch has that codec")
}

func (t trial) protocol() string {
	if t.isSecure {
		return "SSL"
	}
	return "PLAINTEXT"
}

func (t trial) address() string {
	if t.isSecure {
		return t.secureAddress
	}
	return t.Node(1).Address
}

func (t trial) javaProperties() string { return filepath.Join(t.Node(1).Dir, "client.properties") }

func (t trial) java(class string, args ...string) *exec.Cmd {
	return harness.Java(harness.Kafka44, kafkaToolFlags, "org.apache.kafka.tools."+class, append(args,
		"--bootstrap-server", t.address(), "--num-records", fmt.Sprint(clientRecords), "--command-config", t.javaProperties())...)
}

func (t trial) javaProducer(to *topic) *exec.Cmd {
	return t.java("ProducerPerformance", "--topic", to.name, "--throughput", "-1", "--payload-file", t.events)
}

func (t trial) javaConsumer(from *topic) *exec.Cmd {
	return t.java("ConsumerPerformance", "--topic", from.name, "--group", from.name)
}

func (t trial) kcat(on *topic, args ...string) *exec.Cmd {
	return exec.Command("kcat", append(args, "-b", t.address(), "-t", on.name,
		"-X", "security.protocol="+t.protocol(), "-X", "ssl.ca.location="+t.certificateFile)...)
}

func (t trial) kcatProducer(to *topic) *exec.Cmd {
	return t.kcat(to, "-P", "-X", "compression.codec="+t.codec, "-l", t.events)
}

// kcatConsumer has a queue that holds everything, since librdkafka waits a second whenever it is full.
func (t trial) kcatConsumer(from *topic) *exec.Cmd {
	return t.kcat(from, "-C", "-q", "-f", "", "-o", "beginning", "-c", fmt.Sprint(clientRecords),
		"-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000")
}
