package api

import (
	"context"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// loneOffsetsPartition is a partition with one replica, where whatever is appended is committed.
type loneOffsetsPartition struct{ log *commitlog.Log }

func (p loneOffsetsPartition) Log() *commitlog.Log { return p.log }

func (p loneOffsetsPartition) AppendInternal(b batch.Batch, leaderEpoch int32) (int64, error) {
	appended, err := p.log.AppendInternal(b, leaderEpoch, time.Now())
	return appended.EndOffset, err
}

func (p loneOffsetsPartition) AwaitCommit(_ int64, _ int32, _ time.Time, done func(error)) { done(nil) }

// groupsFixture coordinates every group of a cluster that has the topic "t", with two partitions.
type groupsFixture struct {
	*Groups
	t         testing.TB
	metadata  atomic.Pointer[metadata.Image]
	partition loneOffsetsPartition
	epoch     int32
}

var groupsTopicID = protocol.UUID{1}

func newGroupsFixture(t testing.TB) *groupsFixture {
	node, err := config.Load(config.Sources{Overrides: []string{"group.initial.rebalance.delay.ms=0"}})
	if err != nil {
		t.Fatal(err)
	}
	log, err := commitlog.Open(commitlog.Options{Files: vfs.NewCache(vfs.NewMem(), 16), Dir: "/log"})
	if err != nil {
		t.Fatal(err)
	}
	f := &groupsFixture{t: t, partition: loneOffsetsPartition{log}}
	f.metadata.Store(metadata.Empty())
	f.Groups = NewGroups(GroupsOptions{Image: f.metadata.Load, Settings: func() *config.Values { return node.Static() }})
	t.Cleanup(f.Close)
	f.createTopic(protocol.OffsetsTopic, protocol.UUID{50}, 1)
	f.createTopic("t", groupsTopicID, 2)
	f.failOver()
	return f
}

// failOver returns once the log is loaded again.
func (f *groupsFixture) failOver() {
	f.epoch++
	f.Lead(0, f.partition, f.epoch)
	for f.DescribeGroups(f.t.Context(), Caller{}, &kmsg.DescribeGroupsRequest{Groups: []string{""}}).Groups[0].ErrorCode != 0 {
	}
}

func (f *groupsFixture) createTopic(name string, id protocol.UUID, partitions int32) {
	records := []metadata.Record{{Topic: &metadata.Topic{Name: name, ID: id}}}
	for i := range partitions {
		state := &metadata.Partition{Leader: metadata.NoLeader, Replicas: []int32{1}, Dirs: make([]protocol.UUID, 1)}
		records = append(records, metadata.Record{Partition: &metadata.PartitionRecord{TopicID: id, Index: i, State: state}})
	}
	f.change(records...)
}

func (f *groupsFixture) change(records ...metadata.Record) {
	before := f.metadata.Load()
	after, err := before.Apply(before.Index()+1, records)
	if err != nil {
		f.t.Fatal(err)
	}
	f.Apply(metadata.Diff(before, after))
	f.metadata.Store(after)
}

// askGroups passes a request and its reply through their encodings at a version, or at the newest below it.
// It then overwrites the request's bytes, as the next frame would.
func askGroups[Req kmsg.Request, Resp kmsg.Response](f *groupsFixture, serve func(context.Context, Caller, Req) Resp, version int16, req Req) Resp {
	req.SetVersion(min(version, req.MaxVersion()))
	frame := req.AppendTo(nil)
	decoded := kmsg.RequestForKey(req.Key())
	decoded.SetVersion(req.GetVersion())
	if err := decoded.(kmsg.UnsafeReadFrom).UnsafeReadFrom(frame); err != nil {
		f.t.Fatal(err)
	}
	reply := serve(f.t.Context(), Caller{ClientID: "client", Host: "127.0.0.1"}, decoded.(Req)).AppendTo(nil)
	clear(frame)
	resp := req.ResponseKind()
	if err := resp.ReadFrom(reply); err != nil {
		f.t.Fatal(err)
	}
	return resp.(Resp)
}

func (f *groupsFixture) equal(what string, got, want any) {
	f.t.Helper()
	if !reflect.DeepEqual(got, want) {
		f.t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
