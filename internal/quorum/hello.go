package quorum

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// hello asks a controller for its status.
type hello struct {
	// Join, if set, asks the leader of quorum QuorumID to take this controller as a learner.
	Join     *Member       `cbor:"1,keyasint,omitempty"`
	QuorumID protocol.UUID `cbor:"2,keyasint"`
	// First marks a controller's first round of questions: it has just started.
	First bool `cbor:"3,keyasint,omitempty"`
}

type status struct {
	Self Member `cbor:"1,keyasint"`
	// QuorumID and ClusterID are both zero on a controller that is wholly empty.
	QuorumID  protocol.UUID `cbor:"2,keyasint"`
	ClusterID protocol.UUID `cbor:"3,keyasint"`
	Founders  []Member      `cbor:"4,keyasint,omitempty"`
	// Listed is the founding voters that its settings name: their ids, or else their addresses.
	Listed   []string                  `cbor:"5,keyasint,omitempty"`
	Leader   *Member                   `cbor:"6,keyasint,omitempty"`
	Features map[string]metadata.Range `cbor:"7,keyasint"`
	// Refusal says why the leader will not take the learner.
	Refusal string `cbor:"8,keyasint,omitempty"`
}

func (q *Quorum) status() *status {
	view := q.View()
	s := &status{
		Self: q.self, QuorumID: view.ID, ClusterID: cmp.Or(view.ClusterID, q.options.ClusterID),
		Founders: view.Founders, Leader: view.Leader, Features: metadata.SupportedFeatures(),
	}
	for _, voter := range q.options.Voters {
		s.Listed = append(s.Listed, strconv.Itoa(int(voter.ID)))
	}
	if s.Listed == nil {
		s.Listed = slices.Clone(q.options.Bootstrap)
	}
	slices.Sort(s.Listed)
	return s
}

// survey asks each address at once. The answer of one that fails is nil.
func (q *Quorum) survey(ctx context.Context, addresses []string, question hello) []*status {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	answers := make([]*status, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		if address == q.self.Address {
			answers[i] = q.status()
			continue
		}
		asking.Go(func() {
			client := wire.NewClient(q.options.Dial, address, clientID)
			defer client.Close()
			if answer := new(status); wire.Exchange(ctx, client, HelloKey, question, answer) == nil {
				answers[i] = answer
			}
		})
	}
	asking.Wait()
	return answers
}

func (q *Quorum) answerHello(ctx context.Context, question hello) *status {
	answer := q.status()
	if question.First || question.Join != nil {
		q.greet()
	}
	switch {
	case question.Join == nil || answer.Leader == nil:
	case question.QuorumID != answer.QuorumID:
		answer.Refusal = "its metadata is of another quorum; if the cluster was recovered, remove this controller's metadata directory"
	default:
		if err := q.ask(ctx, func(n *node, done chan<- error) { done <- n.admit(*question.Join) }); err != nil {
			answer.Refusal = err.Error()
		}
	}
	return answer
}

// Features asks every member which features its release supports. One that does not answer maps to nil.
func (q *Quorum) Features(ctx context.Context) map[int32]map[string]metadata.Range {
	members := q.View().Members
	addresses := make([]string, len(members))
	for i, m := range members {
		addresses[i] = m.Address
	}
	features := map[int32]map[string]metadata.Range{}
	for i, answer := range q.survey(ctx, addresses, hello{}) {
		if id := members[i].NodeID; answer != nil && answer.Self.NodeID == id {
			features[id] = answer.Features
		} else {
			features[id] = nil
		}
	}
	return features
}
