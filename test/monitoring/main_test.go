// Package monitoring tests a cluster of three klamm processes from outside: its console in headless Chromium, and its
// metrics, alert rules and dashboard in Prometheus.
package monitoring

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/harness"
)

// patience bounds every wait.
const patience = time.Minute

var klammBinary string

func TestMain(m *testing.M) {
	if err := harness.WithKlamm("monitoring", func(_, binary string) error {
		klammBinary = binary
		m.Run()
		return nil
	}); err != nil {
		log.Fatal(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Since(start) > patience {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

type cluster struct {
	*rig.Processes
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
	trust  *tls.Config // for HTTPS
}

// layOut gives each node an HTTP listener, and starts nothing.
func layOut(t *testing.T, nodes int, properties map[string]string) *cluster {
	processes := harness.LayOut(t, rig.Klamm(klammBinary), rig.Combined(nodes, nil))
	for _, p := range processes.Nodes {
		p.Properties["http.listener"], p.Properties["log.dir.reserve.bytes"] = harness.FreeAddress(t), "0"
		maps.Copy(p.Properties, properties)
	}
	return &cluster{Processes: processes, t: t}
}

func startCluster(t *testing.T, nodes int) *cluster {
	c := layOut(t, nodes, nil)
	c.start()
	c.client = rig.NewClient(t, c.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	c.admin = kadm.NewClient(c.client)
	return c
}

// start starts some nodes, or with none given all, and waits as a readiness probe does.
func (c *cluster) start(ids ...int) {
	nodes := slices.DeleteFunc(slices.Clone(c.Nodes), func(p *rig.Process) bool { return len(ids) > 0 && !slices.Contains(ids, p.ID) })
	for _, p := range nodes {
		must(c.t, p.Launch())
	}
	probe := &http.Client{Transport: &http.Transport{TLSClientConfig: c.trust, DisableKeepAlives: true}}
	for _, p := range nodes {
		await(c.t, func() error {
			resp, err := probe.Get(c.url(p.ID) + "/readyz")
			if err != nil {
				return err
			}
			if resp.Body.Close(); resp.StatusCode != http.StatusOK {
				return errors.New(resp.Status)
			}
			return nil
		})
	}
}

func (c *cluster) url(id int) string {
	address := c.Node(id).Properties["http.listener"]
	if strings.HasPrefix(address, "https://") {
		return address
	}
	return "http://" + address
}

func (c *cluster) create(topic string, partitions int32, replicas int16) {
	c.t.Helper()
	_, err := c.admin.CreateTopic(c.t.Context(), partitions, replicas, nil, topic)
	must(c.t, err)
}

func (c *cluster) write(records ...*kgo.Record) {
	c.t.Helper()
	must(c.t, c.client.ProduceSync(c.t.Context(), records...).FirstErr())
}

func (c *cluster) commit(group, topic string, offsets ...int64) {
	c.t.Helper()
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.AddOffset(topic, int32(partition), offset, -1)
	}
	must(c.t, c.admin.CommitAllOffsets(c.t.Context(), group, all))
}

func (c *cluster) link(command admin.LinkCommand) {
	c.t.Helper()
	broker := wire.NewClient(wire.DialTCP, c.Node(1).Address, "test")
	defer broker.Close()
	_, err := admin.CommandLinks(c.t.Context(), broker, command)
	must(c.t, err)
}

// keepBusy writes to partitions 0 to 2 of some topics, and reads them in a group, until the test ends.
func (c *cluster) keepBusy(group string, topics ...string) {
	producer := rig.NewClient(c.t, c.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	consumer := rig.NewClient(c.t, c.Addrs(), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topics[0]), kgo.ClientID(group+"-1"), kgo.AutoCommitInterval(time.Second))
	ctx := c.t.Context()
	var running sync.WaitGroup
	c.t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx.Err() == nil {
			consumer.PollFetches(ctx)
		}
	})
	running.Go(func() {
		for i := 0; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			for n := range 10 + time.Now().Unix()%13 {
				i++
				value := fmt.Appendf(nil, `{"order":%d,"customer":"c-%d","total":%d.50,"paid":true,"items":["tent","rope"]}`, i, i%97, i%300)
				producer.Produce(ctx, &kgo.Record{Topic: topics[int(n*n%7)%len(topics)], Partition: int32(i % 3), Key: fmt.Append(nil, "order-", i), Value: value}, nil)
			}
		}
	})
}
