package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// plan is a reassignment file, with the state of the cluster that it is for.
type plan struct {
	*session
	target admin.Assignment
	dirs   map[admin.Replica]string // of the replicas that name one

	client    *client.Client
	moves     map[protocol.TopicPartition]admin.Move
	topics    admin.Topics                     // not known through a controller
	locations map[admin.Replica]admin.Location // the same
}

func withPlan(run func(*plan) error) func(*session) error {
	return func(s *session) (err error) {
		p, path := &plan{session: s}, s.stringFlag("reassignment-json-file")
		if err := p.read(path); err != nil {
			return err
		}
		viaController := s.has("bootstrap-controller")
		if viaController && (!s.has("cancel") || !s.has("preserve-throttles") || len(p.dirs) > 0) {
			return errors.New("--bootstrap-controller goes only with --list, or with --cancel --preserve-throttles and no directories")
		}
		if p.client, err = s.connect(); err != nil {
			return err
		}
		if p.moves, err = admin.ListMoves(s.ctx, p.client); err != nil {
			return err
		}
		if viaController {
			return run(p)
		}
		if p.topics, err = admin.ListTopics(s.ctx, p.client); err != nil {
			return err
		}
		if err := cmp.Or(checkPartitions(path, admin.Sorted(p.target), p.topics), p.topics.AddMoves(s.ctx, p.client)); err != nil {
			return err
		}
		if len(p.dirs) > 0 || s.has("execute") || len(p.moves) > 0 {
			if p.locations, err = admin.Locations(s.ctx, p.client); err != nil {
				return err
			}
		}
		return run(p)
	}
}

func (p *plan) read(path string) error {
	entries, err := readPartitions(path)
	p.target, p.dirs = admin.Assignment{}, map[admin.Replica]string{}
	for _, tp := range admin.Sorted(entries) {
		entry := entries[tp]
		if len(entry.Replicas) == 0 || entry.LogDirs != nil && len(entry.LogDirs) != len(entry.Replicas) {
			return fmt.Errorf(`%s: %s needs "replicas", and as many "log_dirs" if it has any`, path, tp)
		}
		for i, id := range entry.Replicas {
			if id == nil || slices.Contains(p.target[tp], *id) {
				return fmt.Errorf("%s: %s lists a replica twice, or a null", path, tp)
			}
			if p.target[tp] = append(p.target[tp], *id); entry.LogDirs != nil && entry.LogDirs[i] != anyDirectory {
				p.dirs[admin.Replica{TopicPartition: tp, Broker: *id}] = entry.LogDirs[i]
			}
		}
	}
	return err
}

func (p *plan) replicasWithDirs() []admin.Replica {
	return slices.SortedFunc(maps.Keys(p.dirs), func(a, b admin.Replica) int {
		return cmp.Or(cmp.Compare(a.Broker, b.Broker), a.Compare(b.TopicPartition))
	})
}

// plural returns the s that a noun needs.
func plural(count int) string {
	if count == 1 {
		return ""
	}
	return "s"
}

func partitionList(assignment admin.Assignment) string {
	var names []string
	for _, tp := range admin.Sorted(assignment) {
		names = append(names, tp.String())
	}
	return strings.Join(names, ",")
}

// check refuses, before anything changes, a plan that could be carried out only in part.
func (p *plan) check(current admin.Assignment) error {
	if len(p.moves) > 0 && !p.has("additional") {
		return errors.New("other moves are under way (see --list); give --additional to start these too")
	}
	live, err := admin.BrokerIDs(p.ctx, p.client)
	if err != nil {
		return err
	}
	for _, tp := range admin.Sorted(p.target) {
		added := slices.DeleteFunc(slices.Clone(p.target[tp]), func(id int32) bool { return slices.Contains(current[tp], id) })
		if err := checkLive(added, live); err != nil {
			return fmt.Errorf("%s: %w", tp, err)
		}
		if len(p.target[tp]) != len(current[tp]) && p.has("disallow-replication-factor-change") {
			return fmt.Errorf("%s would go from %d replicas to %d", tp, len(current[tp]), len(p.target[tp]))
		}
	}
	for _, replica := range p.replicasWithDirs() {
		dirs, err := admin.LogDirs(p.ctx, p.client, replica.Broker)
		if err != nil {
			return err
		}
		var paths []string
		for _, dir := range dirs {
			paths = append(paths, dir.Dir)
		}
		if !slices.Contains(paths, p.dirs[replica]) {
			return fmt.Errorf("broker %d has no directory %s; it has %s", replica.Broker, p.dirs[replica], strings.Join(paths, ", "))
		}
	}
	return nil
}

func (p *plan) execute() error {
	current := currentAssignment(p.topics, admin.Sorted(p.target))
	if err := p.check(current); err != nil {
		return err
	}
	p.printf("Current partition replica assignment\n\n%s\n\nSave this to use as the --reassignment-json-file option during rollback\n", planFile(current, p.locations))
	if err := p.throttle(); err != nil {
		return err
	}
	if err := admin.Reassign(p.ctx, p.client, p.target); err != nil {
		return err
	}
	p.printf("Successfully started partition reassignment%s for %s\n", plural(len(p.target)), partitionList(p.target))
	return p.moveToDirectories()
}

func (p *plan) throttle() error {
	between, _ := p.command.Flags().GetInt64("throttle")
	within, _ := p.command.Flags().GetInt64("replica-alter-log-dirs-throttle")
	if between >= 0 || within >= 0 {
		p.noticef("Run --verify until the moves are complete: that lifts the throttle.")
	}
	if between >= 0 {
		if err := admin.ThrottleMoves(p.ctx, p.client, p.topics, p.target, between); err != nil {
			return err
		}
		p.printf("The inter-broker throttle limit was set to %d B/s\n", between)
	}
	if within >= 0 {
		var brokers []int32
		for replica := range p.dirs {
			brokers = append(brokers, replica.Broker)
		}
		if err := admin.ThrottleDirectories(p.ctx, p.client, brokers, within); err != nil {
			return err
		}
		p.printf("The replica-alter-dir throttle limit was set to %d B/s\n", within)
	}
	return nil
}

// moveToDirectories waits for the replicas that their brokers are still creating.
func (p *plan) moveToDirectories() error {
	timeoutMs, _ := p.command.Flags().GetInt64("timeout")
	deadline := time.Now().Add(time.Duration(timeoutMs) * time.Millisecond)
	for _, replica := range p.replicasWithDirs() {
		err := admin.MoveToDirectory(p.ctx, p.client, replica, p.dirs[replica])
		for errors.Is(err, kerr.ReplicaNotAvailable) && time.Now().Before(deadline) {
			time.Sleep(100 * time.Millisecond)
			err = admin.MoveToDirectory(p.ctx, p.client, replica, p.dirs[replica])
		}
		if err != nil {
			return err
		}
		p.printf("Successfully started moving log directory to %s for replica %s with broker %d\n", p.dirs[replica], replica.TopicPartition, replica.Broker)
	}
	return nil
}

func (p *plan) cancel() error {
	cancelled := admin.Assignment{}
	for tp := range p.target {
		if _, moving := p.moves[tp]; moving {
			cancelled[tp] = nil
		}
	}
	if len(cancelled) == 0 {
		p.printf("None of the specified partition reassignments are active.\n")
	} else if err := admin.Reassign(p.ctx, p.client, cancelled); err != nil {
		return err
	} else {
		p.printf("Successfully cancelled partition reassignment%s for: %s\n", plural(len(cancelled)), partitionList(cancelled))
	}
	back := map[admin.Replica]string{}
	for replica := range p.dirs {
		if at := p.locations[replica]; at.Future != "" {
			back[replica] = at.Current
		}
	}
	if p.dirs = back; len(back) == 0 {
		p.printf("None of the specified partition moves are active.\n")
	} else if err := p.moveToDirectories(); err != nil {
		return err
	}
	if len(p.moves) > len(cancelled) && !p.has("preserve-throttles") {
		p.noticef("Other moves are under way, so the throttles stay.")
		return nil
	}
	return p.clearThrottles()
}

func (p *plan) clearThrottles() error {
	if p.has("preserve-throttles") {
		return nil
	}
	brokers, err := admin.BrokerIDs(p.ctx, p.client)
	if err != nil {
		return err
	}
	topics := slices.Sorted(maps.Keys(admin.ByTopic(admin.Sorted(p.target))))
	p.printf("Clearing broker-level throttles on broker%s %s\n", plural(len(brokers)), joinIDs(brokers))
	p.printf("Clearing topic-level throttles on topic%s %s\n", plural(len(topics)), strings.Join(topics, ","))
	return admin.ClearThrottles(p.ctx, p.client, brokers, topics)
}
