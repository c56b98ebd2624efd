// Package ecosystem runs software that is built on Kafka, unmodified, against clusters of three klamm processes.
package ecosystem

import (
	"context"
	"errors"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// patience bounds every wait. It covers several JVMs starting at once on a busy machine.
const patience = 3 * time.Minute

var klammBinary string

func TestMain(m *testing.M) {
	if err := runWithBinary(m); err != nil {
		log.Fatal(err)
	}
}

func runWithBinary(m *testing.M) error {
	if err := errors.Join(harness.Require("kafka-"+harness.Kafka44), harness.Require("kafka-"+harness.Kafka41)); err != nil {
		return err
	}
	return harness.WithKlamm("ecosystem", func(_, binary string) error {
		klammBinary = binary
		m.Run()
		return nil
	})
}

// cluster is a set of brokers that ends with its test.
type cluster struct {
	*rig.Processes
	t *testing.T
}

// startKlamm starts three nodes with the default settings.
func startKlamm(t *testing.T) cluster {
	return startCluster(t, rig.Klamm(klammBinary), rig.Combined(3, nil))
}

func startCluster(t *testing.T, program rig.Program, specs []rig.NodeSpec) cluster {
	t.Helper()
	c := layOut(t, program, specs)
	c.start()
	return c
}

// layOut returns a cluster that is not yet started.
func layOut(t *testing.T, program rig.Program, specs []rig.NodeSpec) cluster {
	t.Helper()
	return cluster{harness.LayOut(t, program, specs), t}
}

// start starts the nodes with these ids, or with none given all.
func (c cluster) start(ids ...int) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	must(c.t, c.Start(ctx, ids...))
}

// restart starts a killed node, and waits until the cluster can bear the loss of another.
func (c cluster) restart(id int) {
	c.t.Helper()
	c.start(id)
	admin := c.admin()
	await(c.t, "every replica to be in sync", func() error {
		topics, err := admin.ListTopicsWithInternal(c.t.Context())
		for _, topic := range topics {
			for _, p := range topic.Partitions {
				if len(p.ISR) < len(p.Replicas) {
					return errors.New(topic.Topic + " has one that is not")
				}
			}
		}
		return err
	})
}

func (c cluster) bootstrap() string { return strings.Join(c.Addrs(), ",") }

func (c cluster) admin() *kadm.Client { return kadm.NewClient(rig.NewClient(c.t, c.Addrs())) }

// overridesOf returns the settings that a topic has of its own.
func overridesOf(ctx context.Context, admin *kadm.Client, topic string) (map[string]string, error) {
	described, err := admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	overrides := map[string]string{}
	for _, setting := range described[0].Configs {
		if setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			overrides[setting.Key] = setting.MaybeValue()
		}
	}
	return overrides, nil
}

// await waits until check returns nil.
func await(t *testing.T, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if err == nil {
			t.Logf("waited %.1f s for %s", time.Since(start).Seconds(), what)
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
