package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Plan is some moves, and the brokers' loads without and with them.
type Plan struct {
	Steps  []Step `json:"moves"`
	Before []Load `json:"before"`
	After  []Load `json:"after"`
}

// NoBroker as the broker to empty asks for a rebalance.
const NoBroker = -1

// ErrNoSuchBroker means that the broker to empty is neither registered nor named by any partition.
var ErrNoSuchBroker = errors.New("there is no broker")

// MakePlan plans to empty a broker, or else to balance them all. It builds on the moves under way, and includes them.
func MakePlan(ctx context.Context, c *client.Client, emptied int32) (*Plan, error) {
	_, brokers, err := DescribeCluster(ctx, c)
	if err != nil {
		return nil, err
	}
	topics, err := ListTopics(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := topics.AddMoves(ctx, c); err != nil {
		return nil, err
	}
	racks := map[int32]string{}
	var registered []int32
	for _, b := range brokers {
		if registered = append(registered, b.ID); !b.Fenced {
			racks[b.ID] = b.Rack
		}
	}
	partitionBytes, err := sizes(ctx, c, slices.Collect(maps.Keys(racks)))
	if err != nil {
		return nil, err
	}
	isKnown := slices.Contains(registered, emptied)
	for _, tp := range topics.Partitions() {
		p, _ := topics.FindPartition(tp)
		for _, id := range p.Replicas {
			if _, isUp := racks[id]; !isUp && emptied == NoBroker && !slices.Contains(p.Removing, id) {
				return nil, fmt.Errorf("broker %d is down and has replicas; start it, or run klamm cluster decommission %[1]d", id)
			}
			if isKnown = isKnown || id == emptied; id == emptied && p.Leader < 0 {
				return nil, fmt.Errorf("%s has no leader to copy from; see klamm cluster status. "+
					"If it only waits for a broker that is gone for good, klamm cluster unregister lets its other replicas go on", tp)
			}
		}
	}
	if !isKnown && emptied != NoBroker {
		return nil, fmt.Errorf("%w %d", ErrNoSuchBroker, emptied)
	}
	delete(racks, emptied)
	l := newLayout(topics, racks, partitionBytes)
	if emptied == NoBroker {
		l.balance()
	} else if err := l.evacuate(emptied, registered); err != nil {
		return nil, err
	}
	return &Plan{Steps: l.steps(), Before: newLayout(withoutMoves(topics), racks, partitionBytes).loads(), After: l.loads()}, nil
}

// withoutMoves returns the topics as they would be if their moves were cancelled.
func withoutMoves(topics Topics) Topics {
	topics = slices.Clone(topics)
	for i, t := range topics {
		topics[i].Partitions = nil
		for _, p := range t.Partitions {
			topics[i].Partitions = append(topics[i].Partitions, Partition{Partition: p.Partition, Replicas: p.Settled()})
		}
	}
	return topics
}

// Pacing says how hard a plan may press on the cluster.
type Pacing struct {
	MaxMoves       int   // at a time
	BytesPerSecond int64 // for each broker; 0 for no limit
}

// Progress is how far a plan has got.
type Progress struct {
	Done      int
	DoneBytes int64
	Moving    []protocol.TopicPartition
}

// CarryOut returns once every step is done and led by its preferred leader. If it ends early the moves that it has
// begun go on, with their throttle, which the next plan to end removes.
func (plan *Plan) CarryOut(ctx context.Context, c *client.Client, pacing Pacing, report func(Progress)) error {
	if err := plan.throttle(ctx, c, pacing.BytesPerSecond); err != nil {
		return err
	}
	var progress Progress
	moving := map[protocol.TopicPartition]Step{}
	for rest, pause := plan.Steps, time.Duration(0); len(rest)+len(moving) > 0; {
		next := Assignment{}
		for ; len(rest) > 0 && len(moving) < pacing.MaxMoves; rest = rest[1:] {
			next[rest[0].name()], moving[rest[0].name()] = rest[0].To, rest[0]
		}
		if len(next) > 0 {
			if err := Reassign(ctx, c, next); err != nil && !isOnly(err, kerr.UnknownTopicOrPartition) {
				return err
			}
			pause = 0
		}
		pause = min(2*pause+5*time.Millisecond, time.Second)
		if !flow.Pause(ctx, pause) {
			return ctx.Err()
		}
		underWay, err := ListMoves(ctx, c)
		if err != nil {
			return err
		}
		for tp, step := range moving {
			if _, ok := underWay[tp]; !ok {
				progress.Done, progress.DoneBytes = progress.Done+1, progress.DoneBytes+step.CopyBytes
				delete(moving, tp)
			}
		}
		progress.Moving = Sorted(moving)
		report(progress)
	}
	return errors.Join(unthrottle(ctx, c), plan.check(ctx, c), electPreferred(ctx, c))
}

// isOnly reports whether every one of some joined errors is target.
func isOnly(err, target error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !errors.Is(err, target) })
	}
	return errors.Is(err, target)
}

func (plan *Plan) throttle(ctx context.Context, c *client.Client, bytesPerSecond int64) error {
	if bytesPerSecond == 0 || len(plan.Steps) == 0 {
		return nil
	}
	assignment := Assignment{}
	for _, step := range plan.Steps {
		assignment[step.name()] = step.To
	}
	topics, err := ListTopics(ctx, c)
	if err == nil {
		err = topics.AddMoves(ctx, c)
	}
	if err != nil {
		return err
	}
	return ThrottleMoves(ctx, c, topics, assignment, bytesPerSecond)
}

// check waits for the brokers to show the plan's outcome, which they never do if someone cancelled a move.
func (plan *Plan) check(ctx context.Context, c *client.Client) error {
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		topics, err := ListTopics(ctx, c)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(plan.Steps, func(step Step) bool {
			p, err := topics.FindPartition(step.name())
			return err == nil && !slices.Equal(p.Replicas, step.To)
		})
		if i < 0 {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the move of %s was cancelled or changed by someone else", plan.Steps[i].name())
		}
	}
}

// electPreferred passes over the partitions whose preferred leader cannot lead now.
func electPreferred(ctx context.Context, c *client.Client) error {
	resp, err := kmsg.NewPtrElectLeadersRequest().RequestWith(ctx, c)
	if err != nil {
		return err
	}
	return client.Refusal(resp.ErrorCode, nil)
}
