package controller

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// PairStep moves a cluster of a pair from one role to the next, unless it has left the first meanwhile.
type PairStep struct {
	From metadata.Role `cbor:"1,keyasint"`
	To   metadata.Role `cbor:"2,keyasint"`
	// Generation is the one that the step starts from.
	Generation int64 `cbor:"3,keyasint,omitempty"`
	// Attempt is the switchover that the step begins or belongs to.
	Attempt protocol.UUID `cbor:"4,keyasint"`
	Failure string        `cbor:"5,keyasint,omitempty"`
	// Forks and Torn go with Recovering.
	Forks []TopicForks `cbor:"6,keyasint,omitempty"`
	Torn  []string     `cbor:"7,keyasint,omitempty"`
	// Unknown goes with Cutting: the topics that the new primary does not have.
	Unknown []protocol.UUID `cbor:"8,keyasint,omitempty"`
	// PeerGeneration goes with the end of a failback.
	PeerGeneration int64 `cbor:"9,keyasint,omitempty"`
}

// Amended lists coordinators' partitions that are now, durably, in line with the failover that began a generation.
type Amended struct {
	Generation int64                  `cbor:"1,keyasint"`
	Partitions []protocol.PartitionID `cbor:"2,keyasint"`
}

// ErrUnamended is why a primary does not yield while a coordinator waits for its failover.
var ErrUnamended = protocol.Errorf(kerr.InvalidUpdateVersion, "The primary has yet to finish its own failover. See klamm link status there.")

// NextAttempt returns the id of a switchover that comes after the latest that either cluster knows of. Its first half
// counts, and the rest is that of random.
func NextAttempt(own, peer, random protocol.UUID) protocol.UUID {
	binary.BigEndian.PutUint64(random[:], 1+max(binary.BigEndian.Uint64(own[:]), binary.BigEndian.Uint64(peer[:])))
	return random
}

// nextRoles lists the steps that exist.
var nextRoles = map[metadata.Role][]metadata.Role{
	metadata.Primary:     {metadata.Yielding, metadata.Superseded},
	metadata.Yielding:    {metadata.Standby, metadata.Primary, metadata.Superseded},
	metadata.Standby:     {metadata.TakingOver, metadata.FailingOver},
	metadata.TakingOver:  {metadata.Demoting, metadata.Standby, metadata.FailingOver},
	metadata.Demoting:    {metadata.Primary, metadata.Standby, metadata.FailingOver},
	metadata.FailingOver: {metadata.Recovering},
	metadata.Recovering:  {metadata.Primary},
	metadata.Superseded:  {metadata.Salvaging},
	metadata.Salvaging:   {metadata.Cutting},
	metadata.Cutting:     {metadata.Standby},
}

func (x *change) joinPair(req *NewLink) error {
	if other := x.StandbyLink(); other != nil {
		return protocol.Errorf(kerr.PolicyViolation, "A cluster can be in one standby link, and this one is in '%s'.", other.Name)
	}
	for _, id := range req.Link.Pair.PeerBrokers {
		if x.Broker(id) != nil {
			return protocol.Errorf(kerr.PolicyViolation,
				"Both clusters have a broker %d. Clients see a pair as one cluster, so give the standby's nodes other ids.", id)
		}
	}
	if req.Link.Pair.Role == metadata.Primary {
		return nil
	}
	for t := range x.before.Topics() {
		if !protocol.IsInternalTopic(t.Name) {
			return protocol.Errorf(kerr.PolicyViolation, "A standby must start empty, and this cluster has the topic '%s'.", t.Name)
		}
		x.emit(metadata.Record{RemoveTopic: new(t.ID)})
	}
	if links := x.Links(); len(links) > 0 {
		return protocol.Errorf(kerr.PolicyViolation, "A standby must start empty, and this cluster has the link '%s'.", links[0].Name)
	}
	cluster := x.Cluster()
	cluster.PublicID = req.PublicID
	x.emit(metadata.Record{Cluster: &cluster})
	return nil
}

func (x *change) editPair(edit func(*metadata.Pair)) {
	link := *x.StandbyLink()
	link.Pair = new(*link.Pair)
	edit(link.Pair)
	x.emit(metadata.Record{Link: &link})
}

func (x *change) step(s *PairStep, now time.Time) error {
	pair := *x.StandbyLink().Pair
	isDue := s.Attempt == pair.Attempt
	if s.To == metadata.TakingOver || s.To == metadata.Yielding {
		// An attempt that has been given up never begins again, however late its request comes.
		isDue = bytes.Compare(s.Attempt[:], pair.Attempt[:]) > 0
	}
	switch {
	case pair.Role == s.To && pair.Attempt == s.Attempt:
		return nil
	case pair.Role != s.From || pair.Generation != s.Generation || !isDue || !slices.Contains(nextRoles[s.From], s.To):
		return protocol.Errorf(kerr.InvalidUpdateVersion, "The cluster has moved on, and is %s.", pair.Role)
	}
	missed := s.PeerGeneration - pair.Generation
	pair.Role, pair.Attempt, pair.Failure, pair.Generation = s.To, s.Attempt, s.Failure, max(pair.Generation, s.PeerGeneration)
	pair.SinceMs = now.UnixMilli()
	switch {
	// A failover from here counts as the switchover first. The peer may be standing by, and fail over as well.
	case s.From == metadata.Demoting && s.To != metadata.Standby:
		pair.Generation, pair.Torn = pair.Generation+1, nil
		x.promoteAll(nil, switchoverJumps)
	case s.To == metadata.Recovering:
		// By two, so that it outranks a switchover that the peer completes at the same time.
		pair.Generation, pair.Torn = pair.Generation+2, s.Torn
		x.promoteAll(s.Forks, failoverJumps)
		x.editInternalTopics(func(t *metadata.Topic) {
			t.Unamended = nil
			for index := range t.NumPartitions() {
				t.Unamended = append(t.Unamended, index)
			}
		})
	case s.To == metadata.Superseded: // a failback empties them
		x.editInternalTopics(func(t *metadata.Topic) { t.Unamended = nil })
	case s.To == metadata.Yielding && x.HasUnamended():
		return ErrUnamended
	case s.To == metadata.Cutting:
		for _, id := range s.Unknown {
			x.salvage(id, now, 0)
		}
	case s.From == metadata.Cutting:
		// The peer has jumped once a generation. A failover that came before its epochs were followed would repeat them.
		for t := range x.before.Topics() {
			if t.Salvage == nil {
				x.jumpEpochs(t, int(missed))
			}
		}
	}
	link := *x.StandbyLink()
	link.Pair, link.Paused = &pair, link.Paused && s.To.Follows()
	x.emit(metadata.Record{Link: &link})
	level, args := slog.LevelInfo, []any{"link", x.StandbyLink().Name, "role", s.To.String()}
	if s.Failure != "" {
		level, args = slog.LevelWarn, append(args, "cause", s.Failure)
	}
	x.note(level, "the cluster's role has changed", args...)
	return nil
}

func (x *change) noteAmended(amended *Amended) {
	if amended.Generation != x.StandbyLink().Pair.Generation {
		return
	}
	x.editInternalTopics(func(t *metadata.Topic) {
		t.Unamended = slices.DeleteFunc(slices.Clone(t.Unamended), func(index int32) bool {
			return slices.Contains(amended.Partitions, protocol.PartitionID{TopicID: t.ID, Partition: index})
		})
	})
}

func (x *change) editInternalTopics(edit func(*metadata.Topic)) {
	for _, t := range x.InternalTopics() {
		x.editTopic(t, edit)
	}
}

// The jumps of the leader epochs. Each is past all that the peer may have done unheard.
const (
	switchoverJumps = 1
	failoverJumps   = switchoverJumps + 1
	// partingJumps are those of a cluster that has been superseded, and deletes its link.
	partingJumps = switchoverJumps + failoverJumps + 1
)

// promoteAll takes no forks for a switchover, after which the peer holds nothing of its own.
func (x *change) promoteAll(topics []TopicForks, jumps int) {
	known := map[protocol.UUID][]metadata.Fork{}
	for _, t := range topics {
		known[t.TopicID] = t.Forks
	}
	for t := range x.before.Topics() {
		if t.Salvage != nil {
			continue
		}
		var forks []metadata.Fork
		if topics != nil {
			forks = forksOf(t, known[t.ID])
		}
		if !slices.Equal(forks, t.Forks) {
			x.editTopic(t, func(t *metadata.Topic) { t.Forks = forks })
		}
		x.jumpEpochs(x.TopicByID(t.ID), jumps)
	}
}
