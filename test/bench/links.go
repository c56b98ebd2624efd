package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/rig"
)

// layOut returns a cluster of Klamm that has not been started.
func (b *bench) layOut(name string, idBase, nodes int) (*cluster, error) {
	program, specs := b.programs[len(b.programs)-1], rig.Combined(nodes, nil)
	if program.Name != "Klamm" {
		return nil, errors.New("only Klamm has links")
	}
	for i := range specs {
		specs[i].IDBase = idBase
	}
	processes, err := rig.NewProcesses(program, filepath.Join(b.dir, name), specs)
	return &cluster{Processes: processes, name: program.Name}, err
}

// measureDistance copies one partition of data that does not compress, over 100 ms of round trip.
func measureDistance(ctx context.Context, b *bench, _ []*cluster) error {
	const batches = 6000
	w := workload{records: 128, valueBytes: 1024}
	far, farErr := b.layOut("far", 0, 1)
	near, nearErr := b.layOut("near", 0, 1)
	if err := errors.Join(farErr, nearErr); err != nil {
		return err
	}
	defer far.Close()
	defer near.Close()
	delay, err := rig.StartDelay(far.Node(1).Address, 100*time.Millisecond)
	if err != nil {
		return err
	}
	defer delay.Close()
	far.Node(1).Properties["advertised.listeners"] = "PLAINTEXT://" + delay.Address()
	if err := errors.Join(far.Start(ctx), near.Start(ctx)); err != nil {
		return err
	}
	source, err := far.createTopic(ctx, 1, nil)
	if err == nil {
		err = source.fill(ctx, batches, encodeBatch(w))
	}
	var rates []float64
	for round := 0; round < b.rounds && err == nil; round++ {
		var o outcome
		o, err = linkCopier(ctx, near).copy(ctx, source, round, int64(batches*w.records+1))
		rates = append(rates, float64(o.records)*float64(w.valueBytes)/1e6/o.elapsed.Seconds())
	}
	if err == nil {
		_, text := spread("%.0f", rates)
		fmt.Printf("distance  Klamm  %s MB/s of one partition, over a round trip of 100 ms\n", text)
	}
	return err
}

// measureSwitchover switches two clusters of three over and back, while a producer writes to every topic in turn.
func measureSwitchover(ctx context.Context, b *bench, _ []*cluster) error {
	const topics = 2000
	primary, primaryErr := b.layOut("primary", 0, 3)
	standby, standbyErr := b.layOut("standby", 10, 3)
	if err := errors.Join(primaryErr, standbyErr); err != nil {
		return err
	}
	defer primary.Close()
	defer standby.Close()
	if err := errors.Join(primary.Start(ctx), standby.Start(ctx)); err != nil {
		return err
	}
	if err := commandLink(ctx, standby, admin.LinkCommand{Verb: admin.LinkCreate, Standby: true, Source: new(strings.Join(primary.Addrs(), ","))}); err != nil {
		return err
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(primary.Addrs()...), client.ForgetDeadBrokers(), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return err
	}
	defer producer.Close()
	names := make([]string, topics)
	for i := range names {
		names[i] = fmt.Sprintf("topic-%04d", i)
	}
	created, err := kadm.NewClient(producer).CreateTopics(ctx, 1, 3, nil, names...)
	if err = errors.Join(err, created.Error()); err != nil {
		return err
	}
	var switches, pauses []float64
	for round := -1; round < b.rounds; round++ { // the first only makes every partition's files
		var took time.Duration
		slowest, err := slowestSend(ctx, producer, names, func() error {
			if round < 0 {
				return commandLink(ctx, standby, admin.LinkCommand{Verb: admin.LinkSwitchover, DryRun: true})
			}
			began := time.Now()
			err := commandLink(ctx, standby, admin.LinkCommand{Verb: admin.LinkSwitchover})
			took, primary, standby = time.Since(began), standby, primary
			return err
		})
		if err != nil {
			return err
		}
		if round >= 0 {
			switches, pauses = append(switches, took.Seconds()), append(pauses, slowest.Seconds())
		}
	}
	_, switchText := spread("%.2f", switches)
	_, pauseText := spread("%.2f", pauses)
	fmt.Printf("switchover Klamm  %s s for %d topics; the slowest send took %s s\n", switchText, topics, pauseText)
	return nil
}

// slowestSend writes a record a millisecond, to each topic in turn, from a whole turn before work until one after it.
func slowestSend(ctx context.Context, producer *kgo.Client, topics []string, work func() error) (slowest time.Duration, err error) {
	var mu sync.Mutex
	turn := func() {
		for _, name := range topics {
			began := time.Now()
			producer.Produce(ctx, &kgo.Record{Topic: name, Value: []byte(name)}, func(_ *kgo.Record, failure error) {
				mu.Lock()
				defer mu.Unlock()
				slowest, err = max(slowest, time.Since(began)), errors.Join(err, failure)
			})
			time.Sleep(time.Millisecond)
		}
	}
	turn()
	done := make(chan error, 1)
	go func() { done <- work() }()
	for len(done) == 0 {
		turn()
	}
	turn()
	flushErr := producer.Flush(ctx)
	mu.Lock()
	defer mu.Unlock()
	return slowest, errors.Join(err, flushErr, <-done)
}
