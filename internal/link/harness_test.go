package link_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is one cluster of a test that has several.
type site struct {
	*rig.Faulty
	t      *testing.T
	idBase int
}

func newSite(t *testing.T, idBase, brokers int, pairs ...string) *site {
	settings := map[string]string{
		"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "2", "group.initial.rebalance.delay.ms": "0",
		"auto.create.topics.enable": "false",
	}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	return &site{rig.NewFaultyFrom(t, idBase, brokers, func(int) map[string]string { return maps.Clone(settings) }), t, idBase}
}

func (s *site) refuses(command admin.LinkCommand, want string) {
	s.t.Helper()
	if _, err := s.TryLink(command); err == nil || !strings.Contains(err.Error(), want) {
		s.t.Fatalf("%s: got %v, want an error with %q", command.Verb, err, want)
	}
}

// verb is a command for the link "l".
func verb(verb string) admin.LinkCommand { return admin.LinkCommand{Verb: verb, Name: "l"} }

func forced(v string) admin.LinkCommand { return admin.LinkCommand{Verb: v, Name: "l", Force: true} }

func creating(from *site) admin.LinkCommand {
	return admin.LinkCommand{Verb: admin.LinkCreate, Name: "l", Source: new(strings.Join(from.Addresses(), ","))}
}

func (s *site) status() admin.Link { s.t.Helper(); return s.Link(verb(admin.LinkStatus)).Links[0] }

// awaitStatus waits until the link's status, printed, holds want.
func (s *site) awaitStatus(want string) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if got := fmt.Sprintf("%+v", s.status()); !strings.Contains(got, want) {
			return fmt.Errorf("the status lacks %q: %s", want, got)
		}
		return nil
	})
}

func (s *site) client(options ...kgo.Opt) *kgo.Client {
	return rig.NewClient(s.t, s.Addresses(), append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))...)
}

func (s *site) admin() *kadm.Client { return kadm.NewClient(s.client()) }

func (s *site) create(name string, partitions int32, pairs ...string) {
	s.t.Helper()
	config := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		config[key] = value
	}
	s.Conn(s.LastRunning()).Create(rig.Topic{Name: name, Partitions: partitions, Config: config})
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// send writes each value to partition 0 as a batch of its own. One of the form key=value has a key.
func send(t *testing.T, client *kgo.Client, topic string, values ...string) {
	t.Helper()
	for _, value := range values {
		record := &kgo.Record{Topic: topic, Value: []byte(value)}
		if key, _, ok := strings.Cut(value, "="); ok {
			record.Key = []byte(key)
		}
		if err := client.ProduceSync(rig.Context(t), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
}

func (s *site) write(topic string, values ...string) {
	s.t.Helper()
	client := s.client()
	defer client.Close()
	send(s.t, client, topic, values...)
}

// noise returns a value that does not compress, and has no key.
func noise(sizeBytes int) string {
	var value []byte
	for state := uint32(1); len(value) < sizeBytes; value = append(value, byte(state>>24)) {
		state = state*1664525 + 1013904223
	}
	return strings.ReplaceAll(string(value), "=", "-")
}

// replicas returns the bytes that each running replica of a partition has committed all of.
func (s *site) replicas(topic string, partition int) (all [][]byte, err error) {
	t := s.Image().Topic(topic)
	if t == nil || t.Partition(int32(partition)) == nil {
		return nil, fmt.Errorf("%s-%d does not exist", topic, partition)
	}
	for _, nodeID := range t.Partition(int32(partition)).Replicas {
		id := int(nodeID) - s.idBase
		if s.Node(id) == nil {
			continue
		}
		p, err := s.Node(id).Replicas().Find(t, int32(partition))
		if err != nil {
			return nil, err
		}
		stored, err := rig.Stored(s.Disk(id), s.Dir(id), topic, partition)
		if err != nil {
			return nil, err
		}
		if p.IsLeader() && p.Log().HighWatermark() != p.Log().EndOffset() {
			return nil, fmt.Errorf("%s-%d is not committed", topic, partition)
		}
		all = append(all, stored)
	}
	return all, nil
}

// awaitValues waits until every replica of partition 0 stores these values.
func (s *site) awaitValues(topic string, want ...string) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		all, err := s.replicas(topic, 0)
		for _, stored := range all {
			if got := rig.Values(s.t, stored); !slices.Equal(got, want) {
				return fmt.Errorf("%s holds %q, want %q", topic, got, want)
			}
		}
		return err
	})
}

// awaitSame waits until every replica at both sites stores the same bytes.
func awaitSame(a *site, topicA string, b *site, topicB string) {
	a.t.Helper()
	rig.Eventually(a.t, func() error {
		for partition := range int(a.Image().Topic(topicA).NumPartitions()) {
			there, errA := a.replicas(topicA, partition)
			here, errB := b.replicas(topicB, partition)
			if errA != nil || errB != nil {
				return fmt.Errorf("%w, %w", errA, errB)
			}
			for _, stored := range slices.Concat(there, here) {
				if !bytes.Equal(stored, there[0]) {
					return fmt.Errorf("replicas of %s-%d differ: %d and %d bytes", topicA, partition, len(stored), len(there[0]))
				}
			}
		}
		return nil
	})
}

func (s *site) commit(group, topic string, offset int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: -1, Metadata: "of " + group})
	admin := s.admin()
	defer admin.Close()
	if err := admin.CommitAllOffsets(rig.Context(s.t), group, offsets); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) awaitOffset(group, topic string, want int64) {
	s.t.Helper()
	admin := s.admin()
	defer admin.Close()
	rig.Eventually(s.t, func() error {
		offsets, err := admin.FetchOffsets(rig.Context(s.t), group)
		if got, ok := offsets.Lookup(topic, 0); err != nil || !ok || got.At != want {
			return fmt.Errorf("group %s is at %v in %s, want %d: %w", group, got.At, topic, want, err)
		}
		return nil
	})
}

// read expects a consumer's next values to be these.
func read(t *testing.T, consumer *kgo.Client, want ...string) {
	t.Helper()
	var got []string
	for ctx := rig.Context(t); len(got) < len(want) && ctx.Err() == nil; {
		for r := range consumer.PollRecords(ctx, len(want)-len(got)).RecordsAll() {
			got = append(got, string(r.Value))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

// cut keeps each site's nodes from reaching the other's.
func cut(a, b *site) {
	for _, pair := range [][2]*site{{a, b}, {b, a}} {
		for _, address := range pair[1].Addresses() {
			pair[0].CutFrom(address, pair[0].IDs()...)
		}
	}
}
