package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

// mover plans moves and carries them out.
type mover struct {
	admin.Pacing
	isDryRun bool
}

func (m *mover) declare(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.BoolVar(&m.isDryRun, "dry-run", false, "show the plan, and change nothing")
	flags.Int64Var(&m.BytesPerSecond, "throttle", 0, "the most `bytes` a second that a broker copies; no limit unless set")
	flags.IntVar(&m.MaxMoves, "max-moves", 50, "how many partitions move at a time")
	jsonFlag(flags)
	return command
}

func rebalanceCommand() *cobra.Command {
	m := &mover{}
	return m.declare(connected(&cobra.Command{
		Use: "rebalance", Short: "Even out the brokers' replicas, disk use and leaders",
		Example: "  klamm cluster rebalance --throttle 50000000 --dry-run",
	}, func(s *session, c *client.Client) error {
		_, err := m.run(s, c, admin.NoBroker)
		return err
	}))
}

func decommissionCommand() *cobra.Command {
	m := &mover{}
	return m.declare(connected(&cobra.Command{
		Use: "decommission ID", Short: "Move every replica off a broker, running or not, and remove it",
		Example: "  klamm cluster decommission 4", Args: cobra.ExactArgs(1),
	}, func(s *session, c *client.Client) error {
		id, err := strconv.ParseUint(s.command.Flags().Arg(0), 10, 31)
		if err != nil {
			return fmt.Errorf("%q is not a broker's id", s.command.Flags().Arg(0))
		}
		moved, err := m.run(s, c, int32(id))
		// Topics that were made meanwhile may have been given to it.
		for moved > 0 && err == nil && !m.isDryRun {
			var plan *admin.Plan
			if plan, err = admin.MakePlan(s.ctx, c, int32(id)); err == nil {
				moved, err = len(plan.Steps), m.carryOut(s, c, plan)
			} else if errors.Is(err, admin.ErrNoSuchBroker) {
				s.noticef("broker %d is empty, and was unregistered before", id)
				return nil
			}
		}
		if err != nil || m.isDryRun {
			return err
		}
		return retire(s, c, int32(id))
	}))
}

func (m *mover) run(s *session, c *client.Client, emptied int32) (moved int, err error) {
	if m.MaxMoves < 1 || s.has("throttle") && m.BytesPerSecond < 1 {
		return 0, errors.New("--max-moves and --throttle must be at least 1")
	}
	plan, err := admin.MakePlan(s.ctx, c, emptied)
	if err != nil {
		return 0, err
	}
	if s.wantsJSON() {
		_ = s.printJSON(plan)
	} else {
		printPlan(s, plan)
	}
	// The moves are made though nobody reads the plan, since a closed pipe is no failure. The writer keeps any other.
	if _ = s.out.Flush(); m.isDryRun {
		return 0, nil
	}
	return len(plan.Steps), m.carryOut(s, c, plan)
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f", float64(bytes)/(1<<20)) }

func printPlan(s *session, plan *admin.Plan) {
	if len(plan.Steps) == 0 {
		s.printf("Nothing needs to move.\n")
		return
	}
	var steps, loads table
	steps.add("TOPIC", "PARTITION", "FROM", "TO", "COPY-MIB")
	for _, step := range plan.Steps {
		steps.add(step.Topic, step.Partition, joinIDs(step.From), joinIDs(step.To), mebibytes(step.CopyBytes))
	}
	loads.add("BROKER", "REPLICAS", "LEADERS", "MIB")
	for i, before := range plan.Before {
		after := plan.After[i]
		loads.add(before.Broker, fmt.Sprint(before.Replicas, " -> ", after.Replicas), fmt.Sprint(before.Leaders, " -> ", after.Leaders),
			mebibytes(before.SizeBytes)+" -> "+mebibytes(after.SizeBytes))
	}
	s.printTable(&steps)
	s.printf("\n")
	s.printTable(&loads)
}

func (m *mover) carryOut(s *session, c *client.Client, plan *admin.Plan) error {
	var totalBytes int64
	for _, step := range plan.Steps {
		totalBytes += step.CopyBytes
	}
	shownAt, shownDone := time.Now(), 0
	err := plan.CarryOut(s.ctx, c, m.Pacing, func(p admin.Progress) {
		if since := time.Since(shownAt); since < time.Second && p.Done < len(plan.Steps) || p.Done == shownDone && since < 10*time.Second {
			return
		}
		line := fmt.Sprintf("moved %d of %d partitions, %s of %s MiB", p.Done, len(plan.Steps), mebibytes(p.DoneBytes), mebibytes(totalBytes))
		if len(p.Moving) > 0 {
			line += fmt.Sprintf("; %d under way, such as %s", len(p.Moving), p.Moving[0])
		}
		s.notice(line)
		shownAt, shownDone = time.Now(), p.Done
	})
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; the moves under way go on, with their throttle. Run the command again to do the rest and remove the throttle")
	}
	return err
}

// retire unregisters an empty broker, unless that would stop a controller with it.
func retire(s *session, c *client.Client, id int32) error {
	q, err := admin.DescribeQuorum(s.ctx, c)
	if err != nil {
		return err
	}
	live, err := admin.BrokerIDs(s.ctx, c)
	if err != nil {
		return err
	}
	isIt := func(r kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool { return r.ReplicaID == id }
	isVoter := slices.ContainsFunc(q.CurrentVoters, isIt) && !slices.ContainsFunc(q.Observers, isIt)
	if isVoter && slices.Contains(live, id) {
		s.noticef("broker %d is empty, and stays since it is a controller too; take it out with klamm metadata-quorum remove-controller, and run this again", id)
		return nil
	}
	if err := admin.Unregister(s.ctx, c, id); err != nil && !errors.Is(err, kerr.BrokerIDNotRegistered) {
		return fmt.Errorf("broker %d is empty, but cannot be unregistered: %w", id, err)
	}
	if s.noticef("broker %d is empty and unregistered", id); isVoter {
		s.noticef("controller %d is still a voter; take it out with klamm metadata-quorum remove-controller", id)
	}
	return nil
}
