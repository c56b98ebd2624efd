package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Commit is a group's offset in one partition.
type Commit struct {
	Offset      int64
	LeaderEpoch int32 // -1 for none
}

// Commits returns all that a group has committed.
func Commits(ctx context.Context, c *client.Client, group string) (map[protocol.TopicPartition]Commit, error) {
	fetched, err := kadm.NewClient(c.Client).FetchOffsets(ctx, group)
	if err = cmp.Or(err, fetched.Error()); err != nil {
		return nil, fmt.Errorf("the offsets of group %q: %w", group, err)
	}
	commits := map[protocol.TopicPartition]Commit{}
	fetched.Each(func(o kadm.OffsetResponse) {
		if o.At >= 0 {
			commits[protocol.TopicPartition{Topic: o.Topic, Partition: o.Partition}] = Commit{o.At, o.LeaderEpoch}
		}
	})
	return commits, nil
}

// Position is how far a group is in a partition. What is not known is nil.
type Position struct {
	Topic       string  `json:"topic"`
	Partition   int32   `json:"partition"`
	LeaderEpoch *int32  `json:"leaderEpoch"`
	Offset      *int64  `json:"currentOffset"`
	End         *int64  `json:"logEndOffset"`
	Lag         *int64  `json:"lag"`
	MemberID    *string `json:"memberId"`
}

// Positions returns the group's place in each partition that it has committed or been assigned, in order. The end of
// a partition without a leader is not known. If only some ends cannot be learnt, it returns the positions beside the error.
func (g *Group) Positions(ctx context.Context, c *client.Client, topics Topics) ([]Position, error) {
	commits, err := Commits(ctx, c, g.Name)
	if err != nil {
		return nil, err
	}
	owners := map[protocol.TopicPartition]*string{}
	for tp := range commits {
		owners[tp] = nil
	}
	for _, m := range g.Members {
		for topic, partitions := range m.Assignment {
			for _, partition := range partitions {
				owners[protocol.TopicPartition{Topic: topic, Partition: partition}] = &m.ID
			}
		}
	}
	ends, err := ListOffsets(ctx, c, slices.DeleteFunc(Sorted(owners), topics.IsOffline), OffsetQuery{TimeMs: Latest})
	positions := []Position{}
	for _, tp := range Sorted(owners) {
		p := Position{Topic: tp.Topic, Partition: tp.Partition, MemberID: owners[tp]}
		if end, ok := ends[tp]; ok {
			p.End = &end
		}
		if commit, ok := commits[tp]; ok {
			if p.Offset = &commit.Offset; commit.LeaderEpoch >= 0 {
				p.LeaderEpoch = &commit.LeaderEpoch
			}
			if p.End != nil {
				p.Lag = new(*p.End - commit.Offset)
			}
		}
		positions = append(positions, p)
	}
	return positions, err
}
