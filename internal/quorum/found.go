package quorum

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	firstRetry = 5 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
	// patience is how long a wait for other controllers goes unmentioned.
	patience = 5 * time.Second
)

// listed returns the addresses in the settings.
func (q *Quorum) listed() []string {
	if len(q.options.Voters) == 0 {
		return slices.Clone(q.options.Bootstrap)
	}
	var addresses []string
	for _, voter := range q.options.Voters {
		if voter.ID == q.self.NodeID {
			voter.Address = q.self.Address
		}
		addresses = append(addresses, voter.Address)
	}
	return addresses
}

// identify makes the directory's id durable before anyone is told of it. A node that is alone founds its quorum
// in the same write.
func (q *Quorum) identify() error {
	stored, own := q.store.state, q.options.ClusterID
	listed := q.listed()
	switch alone := len(listed) == 0 || len(listed) == 1 && listed[0] == q.self.Address; {
	case !stored.QuorumID.IsZero():
		if !own.IsZero() && own != stored.ClusterID {
			return fmt.Errorf("the metadata in %s is of cluster %s, but the data directories are of cluster %s", q.options.Dir, stored.ClusterID, own)
		}
		return nil
	case alone && !own.IsZero():
		return fmt.Errorf("the data directories are of cluster %s, but %s holds no metadata: put it back, or run klamm cluster recover --from-backup", own, q.options.Dir)
	case alone:
		return q.store.found([]Member{q.self})
	default:
		return q.store.saveState()
	}
}

// discover returns once the store names a quorum.
func (q *Quorum) discover() error {
	complainAt := time.Now().Add(patience)
	for delay := firstRetry; q.store.state.QuorumID.IsZero(); delay = min(2*delay, lastRetry) {
		addresses := q.listed()
		obstacle, err := q.settle(addresses, q.survey(q.ctx, addresses, hello{First: delay == firstRetry}))
		if err != nil || obstacle == "" {
			return err
		}
		if time.Now().After(complainAt) {
			q.options.Logger.Warn("waiting to found or join the metadata quorum", "reason", obstacle)
			complainAt = time.Now().Add(time.Minute)
		}
		select {
		case <-time.After(delay):
		case <-q.greeted:
		case <-q.ctx.Done():
			return q.ctx.Err()
		}
	}
	return nil
}

// settle stores the quorum that the answers show or allow, or says what is in the way.
func (q *Quorum) settle(addresses []string, answers []*status) (obstacle string, err error) {
	for i, answer := range answers {
		if answer == nil || answer.QuorumID.IsZero() {
			continue
		}
		if own := q.options.ClusterID; !own.IsZero() && own != answer.ClusterID {
			return "", fmt.Errorf("the controller at %s is of cluster %s, but this node's data is of cluster %s", addresses[i], answer.ClusterID, own)
		}
		// A leader shows that the quorum is alive, and not the remains of one that was since recovered.
		if answer.Leader != nil || slices.ContainsFunc(answer.Founders, q.self.is) {
			return "", q.store.adopt(answer.QuorumID, answer.ClusterID, answer.Founders)
		}
	}
	var founders []Member
	own := q.status()
	for i, answer := range answers {
		switch {
		case answer == nil:
			return addresses[i] + " does not answer", nil
		case !answer.ClusterID.IsZero():
			return fmt.Sprintf("node %d holds data of cluster %s, whose quorum has no leader; if its majority is gone for good, see klamm cluster recover --help",
				answer.Self.NodeID, answer.ClusterID), nil
		case !slices.Equal(answer.Listed, own.Listed):
			return fmt.Sprintf("%s lists the voters %v, and this node %v", addresses[i], answer.Listed, own.Listed), nil
		case len(q.options.Voters) > 0 && answer.Self.NodeID != q.options.Voters[i].ID:
			return fmt.Sprintf("%s is node %d, but is listed as %d", addresses[i], answer.Self.NodeID, q.options.Voters[i].ID), nil
		case slices.ContainsFunc(founders, func(m Member) bool { return m.NodeID == answer.Self.NodeID }):
			return fmt.Sprintf("two of the listed controllers have node.id %d", answer.Self.NodeID), nil
		}
		founder := answer.Self
		founder.Address = addresses[i]
		founders = append(founders, founder)
	}
	if !slices.ContainsFunc(founders, q.self.is) {
		return "the listed voters have not founded it yet", nil
	}
	return "", q.store.found(founders)
}

// found derives the ids from the founders, so that those who found at the same time agree without a word more.
func (s *store) found(founders []Member) error {
	slices.SortFunc(founders, func(a, b Member) int { return cmp.Compare(a.NodeID, b.NodeID) })
	hash := sha256.New()
	for i := range founders {
		founders[i].Voter = true
		hash.Write(founders[i].identity())
	}
	id := protocol.UUID(hash.Sum(nil))
	if id.String()[0] == '-' {
		id[0] = 0
	}
	return s.adopt(id, id, founders)
}

// seekSeat asks to be taken as a learner while this node hears from no leader: it may be new, wiped or removed.
func (q *Quorum) seekSeat() {
	complainAt := time.Now().Add(patience)
	var leaderAddress []string
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		view := q.View()
		var retry <-chan time.Time
		if view.Leader != nil && slices.ContainsFunc(view.Members, q.self.is) {
			complainAt, delay = time.Time{}, lastRetry
		} else {
			addresses := append(q.listed(), leaderAddress...)
			for _, m := range view.Members {
				addresses = append(addresses, m.Address)
			}
			slices.Sort(addresses)
			obstacle := "no majority of the voters is in touch"
			for _, answer := range q.survey(q.ctx, slices.Compact(addresses), hello{Join: &q.self, QuorumID: view.ID}) {
				if answer != nil && answer.Refusal != "" {
					obstacle = answer.Refusal
				} else if answer != nil && answer.Leader != nil {
					leaderAddress = []string{answer.Leader.Address}
				}
			}
			if complainAt.IsZero() {
				complainAt = time.Now().Add(patience)
			} else if time.Now().After(complainAt) {
				q.options.Logger.Warn("this controller has no leader", "reason", obstacle)
				complainAt = time.Now().Add(time.Minute)
			}
			retry = time.After(delay)
		}
		select {
		case <-retry:
		case <-view.Changed:
		case <-q.ctx.Done():
			return
		}
	}
}

func (q *Quorum) greet() {
	flow.Nudge(q.greeted)
}
