package ecosystem

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
)

// startPair returns two clusters of three, and a pipeline of each library that knows the servers given.
func startPair(t *testing.T, servers func(primary, standby *rig.Faulty) []string) (primary, standby *rig.Faulty, pipelines []*pipeline) {
	primary, standby = rig.NewFaulty(t, 3, nil), rig.NewFaultyFrom(t, 10, 3, nil)
	standby.Link(admin.LinkCommand{Verb: admin.LinkCreate, Name: "pair", Standby: true, Source: new(strings.Join(primary.Addresses(), ","))})
	for _, library := range libraries {
		primary.Conn(1).Create(rig.Topic{Name: library + "-in", Partitions: 2})
		primary.Conn(1).Create(rig.Topic{Name: library + "-out", Partitions: 2})
		pipelines = append(pipelines, startPipeline(t, library, servers(primary, standby)))
	}
	awaitProgress(t, pipelines, roleNames...)
	return primary, standby, pipelines
}

// awaitProgress waits until the roles have each done both partitions' share of what is sent from now on.
func awaitProgress(t *testing.T, pipelines []*pipeline, roles ...string) {
	t.Helper()
	sent := make([]int, len(pipelines))
	for i, p := range pipelines {
		sent[i] = len(p.role("send").did) + 20
	}
	await(t, "progress", func() error {
		for i, p := range pipelines {
			for _, name := range roles {
				r := p.role(name)
				if r.failure != "" {
					t.Fatalf("%s: %s", p.name, r.failure)
				}
				for partition := range 2 {
					if !slices.ContainsFunc(r.did, func(value int) bool { return value > sent[i] && value%2 == partition }) {
						return fmt.Errorf("%s does not %s in partition %d", p.name, name, partition)
					}
				}
			}
		}
		return nil
	})
}

func TestClientsCarryOnThroughSwitchoversAndACrashAtEachStep(t *testing.T) {
	primary, standby, pipelines := startPair(t, func(primary, _ *rig.Faulty) []string { return primary.Addresses() })
	for _, crash := range append([]*rig.Crash{nil, nil}, rig.Crashes(false)...) {
		for _, p := range pipelines {
			p.takePause()
		}
		rig.SwitchOver("pair", primary, standby, crash, func() { awaitProgress(t, pipelines, roleNames...) })
		primary, standby = standby, primary
		for _, p := range pipelines {
			t.Logf("with the crash %+v, %s paused for %v", crash, p.name, p.takePause())
		}
	}
	for _, p := range pipelines {
		p.stopSending()
		await(t, p.name+" to finish", func() error {
			if sent := p.role("send"); !sent.hasEnded || len(p.role("watch").did) < len(sent.did) || len(p.role("copy").did) < len(sent.did) {
				return fmt.Errorf("it has sent %d, watched %d and copied %d", len(sent.did), len(p.role("watch").did), len(p.role("copy").did))
			}
			return nil
		})
		results := map[string][]int{}
		for _, name := range roleNames {
			r := p.role(name)
			if results[name] = r.did; r.failure != "" || r.hasRebalanced {
				t.Errorf("%s: %s has rebalanced (%t), or: %s", p.name, name, r.hasRebalanced, r.failure)
			}
		}
		p.kill()
		for _, topic := range []string{"-in", "-out"} {
			results[topic] = storedValues(t, primary, p.name+topic)
		}
		for name, values := range results {
			if len(values) == 0 || len(values) != len(results["send"]) {
				t.Fatalf("%s: %s has %d values of %d", p.name, name, len(values), len(results["send"]))
			}
			for i, value := range slices.Sorted(slices.Values(values)) {
				if value != i {
					t.Fatalf("%s: %s has value %d in place %d", p.name, name, value, i)
				}
			}
		}
	}
}

func storedValues(t *testing.T, c *rig.Faulty, topic string) (values []int) {
	for _, text := range slices.Concat(rig.ReadCommitted(t, c.Addresses(), topic, 2)...) {
		value, _ := strconv.Atoi(text)
		values = append(values, value)
	}
	return values
}

// docs/mirroring.md says what each library does after a failover, and this shows it.
func TestClientsThatKnowBothSitesFollowAFailover(t *testing.T) {
	primary, standby, pipelines := startPair(t, func(primary, standby *rig.Faulty) []string {
		return append(primary.Addresses(), standby.Addresses()...)
	})
	standby.Link(admin.LinkCommand{Verb: admin.LinkSwitchover, Name: "pair", DryRun: true})
	standby.Link(admin.LinkCommand{Verb: admin.LinkPause, Name: "pair"})
	awaitProgress(t, pipelines, roleNames...) // all of which is lost
	for _, id := range primary.IDs() {
		primary.Kill(id)
	}
	standby.Link(admin.LinkCommand{Verb: admin.LinkFailover, Name: "pair"})
	for _, p := range pipelines {
		await(t, p.name+"'s transactional producer to be fenced", func() error { return p.hasFailed("copy") })
	}
	librdkafka := pipelines[1]
	await(t, "librdkafka's producer to give up", func() error { return librdkafka.hasFailed("send") })
	awaitProgress(t, []*pipeline{pipelines[0], pipelines[2]}, "send", "watch")

	// Its consumer has gone back to the copy's end, and so reads all that is written there.
	writer := rig.NewClient(t, standby.Addresses(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for partition := range int32(2) {
		must(t, writer.ProduceSync(rig.Context(t), &kgo.Record{Topic: "librdkafka-in", Partition: partition, Value: fmt.Append(nil, -1-partition)}).FirstErr())
	}
	await(t, "librdkafka's consumer", func() error {
		if did := librdkafka.role("watch").did; !slices.Contains(did, -1) || !slices.Contains(did, -2) {
			return errors.New("it has not read the new records")
		}
		return nil
	})
}

func (p *pipeline) hasFailed(role string) error {
	if p.role(role).failure == "" {
		return errors.New("it goes on")
	}
	return nil
}
