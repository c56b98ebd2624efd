package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
)

// partitionFilter is a flag that narrows a description to the partitions in one kind of trouble.
type partitionFilter struct {
	flag, help string
	keeps      func(p admin.Partition, minISR int) bool
}

var partitionFilters = []partitionFilter{
	{"under-replicated-partitions", "with a replica out of sync", func(p admin.Partition, _ int) bool { return p.IsUnderReplicated() }},
	{"unavailable-partitions", "without a leader", func(p admin.Partition, _ int) bool { return p.Leader < 0 }},
	{"under-min-isr-partitions", "below min.insync.replicas", func(p admin.Partition, minISR int) bool { return p.Leader < 0 || len(p.ISR) < minISR }},
	{"at-min-isr-partitions", "just at min.insync.replicas", func(p admin.Partition, minISR int) bool { return len(p.ISR) == minISR }},
}

type describedTopic struct {
	admin.Topic
	PartitionCount    int               `json:"partitionCount"`
	ReplicationFactor int               `json:"replicationFactor"`
	Configs           map[string]string `json:"configs"` // those that are not the default
}

func (t *topicsTool) describe(s *session) error {
	filters := slices.DeleteFunc(slices.Clone(partitionFilters), func(f partitionFilter) bool { return !s.has(f.flag) })
	if len(filters) > 0 && s.has("topics-with-overrides") {
		return fmt.Errorf("--topics-with-overrides does not go with --%s", filters[0].flag)
	}
	if t.pageSize < 1 {
		return fmt.Errorf("--partition-size-limit-per-response must be 1 or more, not %d", t.pageSize)
	}
	c, topics, err := t.selected(s)
	if err != nil {
		return err
	}
	if err := topics.AddEligibleLeaders(s.ctx, c, t.pageSize); err != nil {
		return err
	}
	settings, err := admin.DescribeSettings(s.ctx, c, kmsg.ConfigResourceTypeTopic, topics.Names()...)
	if err != nil {
		return err
	}
	err = admin.WithinAnElection(s.ctx, func(ctx context.Context) error { return topics.AddMoves(ctx, c) })
	if errors.Is(err, admin.ErrNoController) {
		s.noticef("this may be out of date, and shows no reassignment: %v", err)
	} else if err != nil {
		return err
	}
	described := []describedTopic{}
	for _, topic := range topics {
		d := describeTopic(topic, settings[topic.Name], filters)
		if len(d.Partitions) > 0 && (len(d.Configs) > 0 || !s.has("topics-with-overrides")) {
			described = append(described, d)
		}
	}
	if s.wantsJSON() {
		return s.printJSON(described)
	}
	for _, d := range described {
		if len(filters) == 0 {
			d.printHeading(s)
		}
		if !s.has("topics-with-overrides") {
			d.printPartitions(s)
		}
	}
	return nil
}

func describeTopic(topic admin.Topic, settings admin.Settings, filters []partitionFilter) describedTopic {
	d := describedTopic{Topic: topic, PartitionCount: len(topic.Partitions), Configs: map[string]string{}}
	if len(topic.Partitions) > 0 {
		d.ReplicationFactor = topic.Partitions[0].ReplicationFactor()
	}
	for _, setting := range settings {
		if setting.Source != kmsg.ConfigSourceDefaultConfig && !setting.IsDefault {
			d.Configs[setting.Name] = orDefault(setting.Value, "null")
		}
	}
	if minISR := max(settings.Int("min.insync.replicas"), 1); len(filters) > 0 {
		d.Partitions = slices.DeleteFunc(d.Partitions, func(p admin.Partition) bool {
			return !slices.ContainsFunc(filters, func(f partitionFilter) bool { return f.keeps(p, minISR) })
		})
	}
	return d
}

func (d describedTopic) printHeading(s *session) {
	s.printf("Topic: %s", d.Name)
	if d.ID != "" {
		s.printf("\tTopicId: %s", d.ID)
	}
	s.printf("\tPartitionCount: %d\tReplicationFactor: %d\tConfigs: %s\n", d.PartitionCount, d.ReplicationFactor, pairsText(d.Configs, ","))
}

func (d describedTopic) printPartitions(s *session) {
	for _, p := range d.Partitions {
		leader := "none"
		if p.Leader >= 0 {
			leader = strconv.Itoa(int(p.Leader))
		}
		s.printf("\tTopic: %s\tPartition: %d\tLeader: %s\tReplicas: %s\tIsr: %s", d.Name, p.Partition, leader, joinIDs(p.Replicas), joinIDs(p.ISR))
		if p.Adding != nil {
			s.printf("\tAdding Replicas: %s\tRemoving Replicas: %s", joinIDs(p.Adding), joinIDs(p.Removing))
		}
		if p.ELR == nil {
			s.printf("\tElr: N/A\tLastKnownElr: N/A\n")
		} else {
			s.printf("\tElr: %s\tLastKnownElr: %s\n", joinIDs(p.ELR), joinIDs(p.LastKnownELR))
		}
	}
}
