//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
)

// operate sends the primary what next returns for its metadata, through each broker in turn, until that is nil.
func (r *round) operate(what string, next func(*view) kmsg.Request) bool {
	turn := 0
	return r.await(what, func() error {
		primary, _, err := r.findRoles()
		if err != nil {
			return err
		}
		req := next(primary.last.Load())
		if turn++; req == nil {
			return nil
		}
		resp, err := primary.nodes[turn%len(primary.nodes)].ask(r.ctx, req)
		return errors.Join(fmt.Errorf("the last reply was %+v", resp), err)
	})
}

func (r *round) create(topic rig.Topic) (created *metadata.Topic) {
	r.operate("creating "+topic.Name, func(v *view) kmsg.Request {
		if created = v.Topic(topic.Name); created != nil {
			return nil
		}
		return topic.CreateRequest()
	})
	return created
}

// recreateTopic deletes by id, so that a request which comes late does no harm.
func (s *strike) recreateTopic() bool {
	s.operating.Lock()
	defer s.operating.Unlock()
	old := s.scratch.Load()
	s.operate("deleting a topic", func(v *view) kmsg.Request {
		if v.TopicByID(old.ID) == nil {
			return nil
		}
		return &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 1000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: old.ID}}}
	})
	created := s.create(scratchTopic)
	if created != nil {
		s.scratch.Store(created)
	}
	return created != nil
}

// reassign moves one partition of each topic to any three brokers, and does not wait for the moves to end.
func (s *strike) reassign() (hasMoved bool) {
	req := &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 1000}
	site := s.sites[0]
	for topic := range site.last.Load().Topics() {
		move := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: s.Int32N(topic.NumPartitions())}
		for _, i := range s.Perm(len(site.nodes))[:3] {
			move.Replicas = append(move.Replicas, int32(site.nodes[i].ID))
		}
		s.note("move %s-%d to %v", topic.Name, move.Partition, move.Replicas)
		req.Topics = append(req.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{Topic: topic.Name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{move}})
	}
	return s.await("reassigning", func() error {
		resp, err := pick(s.Rand, site.nodes).ask(s.ctx, req)
		if moved, ok := resp.(*kmsg.AlterPartitionAssignmentsResponse); ok && (moved.ErrorCode != 0 || moved.Topics[0].Partitions[0].ErrorCode != 0) {
			err = fmt.Errorf("the reply is %+v", moved)
		}
		return err
	})
}

func (s *strike) switchOver() bool { return s.swapRoles(func(context.Context, *site, *site) {}) }

// swapRoles asks for a switchover while meanwhile runs, and reports whether the roles have changed.
func (s *strike) swapRoles(meanwhile func(ctx context.Context, primary, standby *site)) bool {
	s.operating.Lock()
	defer s.operating.Unlock()
	var primary, standby, successor *site
	if !s.await("finding the standby", func() (err error) { primary, standby, err = s.findRoles(); return err }) {
		return false
	}
	through := pick(s.Rand, standby.nodes)
	ctx, cancel := context.WithCancel(s.ctx)
	var beside sync.WaitGroup
	beside.Go(func() { meanwhile(ctx, primary, standby) })
	_, err := through.link(s.ctx, admin.LinkCommand{Verb: admin.LinkSwitchover})
	s.note("the switchover through %v returns %v", through, err)
	cancel()
	beside.Wait()
	return s.await("ending a switchover", func() (err error) { successor, _, err = s.findRoles(); return err }) && successor == standby
}

// switchOverAndKill waits for one step in the logs, and then kills a site's coordinator, its controller or all of it.
func (s *strike) switchOverAndKill() (hasKilled bool) {
	s.swapRoles(func(ctx context.Context, primary, standby *site) {
		step := pick(s.Rand, []metadata.Role{metadata.TakingOver, metadata.Yielding, metadata.Demoting, metadata.Standby, metadata.Primary})
		site := pick(s.Rand, []*site{primary, standby})
		victims := pick(s.Rand, [][]*node{site.nodes[:1], {site.controller()}, site.nodes})
		if awaitRoleInLog(ctx, s.nodes(), step) {
			defer seize(victims...)()
			s.note("at the step to %v", step)
			hasKilled = s.killWhile(s.hold, victims...)
		}
	})
	return hasKilled
}

func awaitRoleInLog(ctx context.Context, nodes []*node, role metadata.Role) bool {
	var logs []*os.File
	for _, n := range nodes {
		if file, err := os.Open(filepath.Join(n.Dir, "server.log")); err == nil {
			defer file.Close()
			_, _ = file.Seek(0, io.SeekEnd)
			logs = append(logs, file)
		}
	}
	hasNews := func(file *os.File) bool {
		news, _ := io.ReadAll(file)
		return strings.Contains(strings.ReplaceAll(string(news), `"`, ""), " role="+role.String())
	}
	for isWaiting := true; isWaiting; {
		if isWaiting = sleep(ctx, time.Millisecond); slices.ContainsFunc(logs, hasNews) {
			return true
		}
	}
	return false
}
