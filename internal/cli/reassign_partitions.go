package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// anyDirectory in a plan leaves the choice of a directory to the broker.
const anyDirectory = "any"

func reassignPartitionsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reassign-partitions",
		Short: "Move partitions between brokers",
		Long: `Move partitions between brokers. --generate reads topics, and the other actions read a plan:

  {"version": 1, "topics": [{"topic": "orders"}]}
  {"version": 1, "partitions": [{"topic": "orders", "partition": 0, "replicas": [2, 3], "log_dirs": ["any", "any"]}]}`,
		Example: `  klamm reassign-partitions --generate --topics-to-move-json-file topics.json --broker-list 1,2,3 --json > plan.json
  klamm reassign-partitions --execute --reassignment-json-file plan.json --throttle 50000000
  klamm reassign-partitions --verify --reassignment-json-file plan.json`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	connectionFlags(flags, client.Operator)
	controllerFlag(flags)
	jsonFlag(flags)
	flags.String("topics-to-move-json-file", "", "the `file` of topics to make a plan for")
	flags.String("broker-list", "", "the brokers to place them on, as in `1,2,3`")
	flags.Bool("disable-rack-aware", false, "make the plan without regard to racks")
	flags.String("reassignment-json-file", "", "the `file` of a plan")
	flags.Bool("additional", false, "execute although other moves are under way")
	flags.Bool("disallow-replication-factor-change", false, "refuse a plan that changes a number of replicas")
	flags.Int64("throttle", -1, "the `bytes` a second that each broker may copy; --verify lifts it at the end")
	flags.Int64("replica-alter-log-dirs-throttle", -1, "the `bytes` a second that a broker may copy between its directories")
	flags.Int64("timeout", 10000, "how many `ms` to wait for a move between directories to begin")
	flags.Bool("preserve-throttles", false, "leave the throttles in place")
	command.RunE = tool(chooseAction(flags,
		action{"generate", "print a plan", "topics-to-move-json-file broker-list", "disable-rack-aware json", generatePlan},
		action{"execute", "start a plan", "reassignment-json-file", "additional disallow-replication-factor-change throttle replica-alter-log-dirs-throttle timeout", withPlan((*plan).execute)},
		action{"verify", "say how far a plan is", "reassignment-json-file", "preserve-throttles", withPlan((*plan).verify)},
		action{"cancel", "stop a plan", "reassignment-json-file", "preserve-throttles timeout", withPlan((*plan).cancel)},
		action{"list", "list the moves under way", "", "json", listMoves},
	))
	return command
}

// planFile writes an assignment, with the directories of the replicas that have a location.
func planFile(assignment admin.Assignment, locations map[admin.Replica]admin.Location) partitionsFile {
	file := partitionsFile{Version: new(1)}
	for _, tp := range admin.Sorted(assignment) {
		entry := partitionEntry{Topic: tp.Topic, Partition: &tp.Partition}
		for _, id := range assignment[tp] {
			dir := locations[admin.Replica{TopicPartition: tp, Broker: id}].Current
			entry.Replicas, entry.LogDirs = append(entry.Replicas, &id), append(entry.LogDirs, cmp.Or(dir, anyDirectory))
		}
		file.Partitions = append(file.Partitions, entry)
	}
	return file
}

// currentAssignment leaves out the replicas that a move is adding.
func currentAssignment(topics admin.Topics, partitions []protocol.TopicPartition) admin.Assignment {
	assignment := admin.Assignment{}
	for _, tp := range partitions {
		if p, err := topics.FindPartition(tp); err == nil {
			assignment[tp] = p.Settled()
		}
	}
	return assignment
}

func generatePlan(s *session) error {
	path := s.stringFlag("topics-to-move-json-file")
	file, err := readJSON(path)
	if err != nil {
		return err
	}
	if len(file.Topics) == 0 {
		return fmt.Errorf(`%s: it lists no "topics"`, path)
	}
	c, all, err := s.connectWithTopics()
	if err != nil {
		return err
	}
	wanted := map[string]bool{}
	for i, entry := range file.Topics {
		if entry.Topic == "" {
			return fmt.Errorf(`%s: entry %d lacks "topic"`, path, i+1)
		}
		topic, err := all.Find(strings.TrimSpace(entry.Topic))
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		wanted[topic.Name] = true
	}
	topics := slices.DeleteFunc(all, func(t admin.Topic) bool { return !wanted[t.Name] })
	racks, err := listedRacks(s, c)
	if err = cmp.Or(err, topics.AddMoves(s.ctx, c)); err != nil {
		return err
	}
	proposed, err := admin.Spread(topics, racks)
	if err != nil {
		return err
	}
	if s.wantsJSON() {
		return s.printJSON(planFile(proposed, nil))
	}
	locations, err := admin.Locations(s.ctx, c)
	if err != nil {
		return err
	}
	s.printf("Current partition replica assignment\n%s\n\n", planFile(currentAssignment(topics, topics.Partitions()), locations))
	s.printf("Proposed partition reassignment configuration\n%s\n", planFile(proposed, nil))
	return nil
}

// listedRacks returns the rack of each broker of --broker-list.
func listedRacks(s *session, c *client.Client) (map[int32]string, error) {
	listed, err := listedBrokers(s, c)
	if err != nil {
		return nil, err
	}
	brokers, err := admin.Brokers(s.ctx, c)
	racks := map[int32]string{}
	for _, broker := range brokers {
		if slices.Contains(listed, broker.NodeID) {
			if racks[broker.NodeID] = ""; !s.has("disable-rack-aware") {
				racks[broker.NodeID] = orDefault(broker.Rack, "")
			}
		}
	}
	if names := slices.Sorted(maps.Values(racks)); len(names) > 0 && names[0] == "" && names[len(names)-1] != "" {
		return nil, errors.New("only some of these brokers have a rack; set broker.rack on all, or give --disable-rack-aware")
	}
	return racks, err
}

func listMoves(s *session) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	moves, err := admin.ListMoves(s.ctx, c)
	if err != nil {
		return err
	}
	if s.wantsJSON() {
		described := []object{}
		for _, tp := range admin.Sorted(moves) {
			move := moves[tp]
			described = append(described, object{
				"topic": tp.Topic, "partition": tp.Partition, "replicas": move.Replicas, "addingReplicas": move.Adding, "removingReplicas": move.Removing,
			})
		}
		return s.printJSON(described)
	}
	if len(moves) == 0 {
		s.printf("No partition reassignments found.\n")
		return nil
	}
	s.printf("Current partition reassignments:\n")
	for _, tp := range admin.Sorted(moves) {
		move := moves[tp]
		if s.printf("%s: replicas: %s.", tp, joinIDs(move.Replicas)); len(move.Adding) > 0 {
			s.printf(" adding: %s.", joinIDs(move.Adding))
		}
		if len(move.Removing) > 0 {
			s.printf(" removing: %s.", joinIDs(move.Removing))
		}
		s.printf("\n")
	}
	return nil
}
