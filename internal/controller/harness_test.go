package controller

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// world drives a controller by hand. Its image comes from replaying the stored records, never from a Decision.
type world struct {
	testing.TB
	c       *Controller
	options Options
	image   *metadata.Image
	now     time.Time
	notes   []Note
	runs    int
}

// newWorld starts brokers 1 to count. settings are "key=value".
func newWorld(t testing.TB, count int32, settings ...string) *world {
	node, err := config.Load(config.Sources{Settings: pairs(settings)})
	if err != nil {
		t.Fatal(err)
	}
	w := &world{TB: t, options: Options{Node: node, Random: rand.New(rand.NewPCG(1, 1))}, image: metadata.Empty(), now: time.Unix(1e9, 0)}
	w.failOver()
	w.commit(w.c.Found(w.image, protocol.UUID{1}, "", nil))
	for id := range count {
		w.start(id + 1)
	}
	return w
}

func pairs(settings []string) map[string]string {
	values := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return values
}

func (w *world) failOver() { w.c = New(w.options, w.image, w.now) }

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) commit(decision Decision) {
	w.Helper()
	w.notes = append(w.notes, decision.Notes...)
	if len(decision.Records) == 0 {
		return
	}
	image, err := w.image.Replay(w.image.Index()+1, metadata.Encode(decision.Records))
	w.must(err)
	if delta := metadata.Diff(image, decision.Image); len(delta.Topics) > 0 || delta.BrokersChanged || delta.ConfigChanged {
		w.Fatalf("the decision's image is not what its records give: %+v", delta)
	}
	w.image = image
}

// ask commits a decision and returns its reply.
func ask[Q, R any](w *world, decide func(*metadata.Image, Q) (Decision, R), req Q) R {
	w.Helper()
	decision, resp := decide(w.image, req)
	w.commit(decision)
	return resp
}

func dirOf(id int32) protocol.UUID { return protocol.UUID{0xd, byte(id)} }

type variant = func(*Registration)

func (w *world) cleanly(r *Registration) { r.CleanEpoch = w.epoch(r.Broker.ID) }
func wiped(r *Registration)              { r.Broker.Dirs[0][2]++ }
func inRack(rack string) variant         { return func(r *Registration) { r.Broker.Rack = rack } }

func (w *world) register(id int32, variants ...variant) error {
	w.runs++
	r := Registration{CleanEpoch: -1, Broker: metadata.Broker{
		ID: id, Incarnation: protocol.UUID{1, byte(w.runs), byte(w.runs >> 8)}, Dirs: []protocol.UUID{dirOf(id)},
		Features: metadata.SupportedFeatures(),
	}}
	for _, vary := range variants {
		vary(&r)
	}
	decision, _, err := w.c.Register(w.image, r, w.now)
	w.commit(decision)
	return err
}

// start registers a new run of the broker, which unless told otherwise follows a crash, and has it unfenced.
func (w *world) start(id int32, variants ...variant) {
	w.Helper()
	w.must(w.register(id, variants...))
	w.beat(id)
}

func (w *world) epoch(id int32) int64 { return w.image.Broker(id).Epoch }

func (w *world) beat(id int32, ends ...LogEnd) {
	w.Helper()
	_, err := w.c.Heartbeat(w.image, Heartbeat{BrokerID: id, BrokerEpoch: w.epoch(id), AppliedEpoch: w.epoch(id), LogEnds: ends}, w.now)
	w.must(err)
	w.tick()
}

func (w *world) tick() { w.commit(w.c.Tick(w.image, w.now)) }

// pass lets time go by, in which only the given brokers send heartbeats.
func (w *world) pass(duration time.Duration, beating ...int32) {
	for end := w.now.Add(duration); w.now.Before(end); w.tick() {
		w.now = w.now.Add(TickInterval)
		for _, id := range beating {
			w.beat(id)
		}
	}
}

func (w *world) kill(ids ...int32) {
	for _, id := range ids {
		w.c.Refused(id, w.epoch(id), w.now)
		w.tick()
	}
}

func (w *world) report(id, lastEpoch int32, endOffset int64) {
	w.beat(id, LogEnd{TopicID: w.image.Topic("t").ID, LeaderEpoch: w.partition().LeaderEpoch, LastEpoch: lastEpoch, EndOffset: endOffset})
}

func assigned(name string, replicas []int32, settings ...string) kmsg.CreateTopicsRequestTopic {
	topic := counted(name, -1, -1, settings...)
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	return topic
}

func counted(name string, partitions int32, factor int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
	values := pairs(settings)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(values[key])})
	}
	return topic
}

func (w *world) create(topic kmsg.CreateTopicsRequestTopic) error {
	return kerr.ErrorForCode(ask(w, w.c.CreateTopics, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}}).Topics[0].ErrorCode)
}

// withTopic makes topic "t" of one partition, which most tests are about.
func (w *world) withTopic(replicas []int32, settings ...string) *world {
	w.Helper()
	w.must(w.create(assigned("t", replicas, settings...)))
	return w
}

func (w *world) partition() *metadata.Partition { return w.image.Topic("t").Partition(0) }

func (w *world) proposal(t *metadata.Topic, index int32, isr ...int32) *kmsg.AlterPartitionRequest {
	p := t.Partition(index)
	proposal := kmsg.AlterPartitionRequestTopicPartition{Partition: index, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch}
	for _, id := range isr {
		proposal.NewEpochISR = append(proposal.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: id, BrokerEpoch: w.epoch(id)})
	}
	return &kmsg.AlterPartitionRequest{Version: 3, BrokerID: p.Leader, BrokerEpoch: w.epoch(p.Leader), Topics: []kmsg.AlterPartitionRequestTopic{
		{TopicID: t.ID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{proposal}},
	}}
}

func (w *world) propose(isr ...int32) *kmsg.AlterPartitionRequest {
	return w.proposal(w.image.Topic("t"), 0, isr...)
}

func (w *world) alter(req *kmsg.AlterPartitionRequest) error {
	decision, resp := w.c.AlterPartition(w.image, req, w.now)
	if w.commit(decision); resp.ErrorCode != 0 {
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (w *world) reassign(replicas ...int32) error {
	return kerr.ErrorForCode(ask(w, w.c.AlterReassignments, &kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}}},
	}).Topics[0].Partitions[0].ErrorCode)
}

func (w *world) elect(kind int8) error {
	return kerr.ErrorForCode(ask(w, w.c.ElectLeaders, &kmsg.ElectLeadersRequest{
		ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0].ErrorCode)
}

func setting(kind kmsg.ConfigResourceType, name, key, value string) kmsg.IncrementalAlterConfigsRequestResource {
	return kmsg.IncrementalAlterConfigsRequestResource{
		ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}
}

func (w *world) set(kind kmsg.ConfigResourceType, name, key, value string) error {
	return kerr.ErrorForCode(ask(w, w.c.IncrementalAlterConfigs, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{setting(kind, name, key, value)},
	}).Resources[0].ErrorCode)
}

// expect compares topic "t" with text such as "leader=1 isr=[1] elr=[2]". Empty lists are left out.
func (w *world) expect(want string) {
	w.Helper()
	p := w.partition()
	got := fmt.Sprintf("leader=%d", p.Leader)
	for i, list := range [][]int32{p.ISR, p.ELR, p.LastKnownELR, p.Adding, p.Removing} {
		if len(list) > 0 {
			got += fmt.Sprintf(" %s=%v", []string{"isr", "elr", "last", "adding", "removing"}[i], list)
		}
	}
	if got != want {
		w.Fatalf("got %q, want %q", got, want)
	}
}

func (w *world) refused(got error, want *kerr.Error) {
	w.Helper()
	if protocol.Code(got) != want.Code {
		w.Fatalf("got %v, want %s", got, want.Message)
	}
}

func (w *world) expectNote(words string) {
	w.Helper()
	if !slices.ContainsFunc(w.notes, func(note Note) bool { return strings.Contains(note.Message, words) }) {
		w.Fatalf("nothing with %q was logged: %v", words, w.notes)
	}
}
