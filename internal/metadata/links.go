package metadata

import (
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Link copies topics from another cluster to this one or, with a Pair, makes one of the two the other's standby.
type Link struct {
	Name string `cbor:"1,keyasint"`
	// ID tells a link from an earlier one of its name.
	ID protocol.UUID `cbor:"2,keyasint"`
	// Source lists the other cluster's bootstrap servers, and Client the properties to reach them with.
	Source string            `cbor:"3,keyasint"`
	Client map[string]string `cbor:"4,keyasint,omitempty"`
	// SourceID is the id that the source shows its clients, or in a pair the peer's own.
	SourceID string `cbor:"5,keyasint"`
	// Topics is a regular expression for whole names.
	Topics         string `cbor:"6,keyasint,omitempty"`
	Prefix         string `cbor:"7,keyasint,omitempty"`
	BytesPerSecond int64  `cbor:"8,keyasint,omitempty"`
	Paused         bool   `cbor:"9,keyasint,omitempty"`
	CopiesAccess   bool   `cbor:"10,keyasint,omitempty"`
	// Copied holds the ACLs and quotas that the link has added, and will take away when the source does.
	Copied []Record `cbor:"11,keyasint,omitempty"`
	Pair   *Pair    `cbor:"12,keyasint,omitempty"`
}

// Pair is this cluster's side of a standby link.
type Pair struct {
	Role Role `cbor:"1,keyasint"`
	// Generation rises with each promotion. Of two primaries, the one with the lower has been superseded.
	Generation int64 `cbor:"2,keyasint,omitempty"`
	// Attempt names the latest switchover, whose id is also the greatest, and Failure says why it was given up.
	Attempt protocol.UUID `cbor:"3,keyasint"`
	Failure string        `cbor:"4,keyasint,omitempty"`
	// PeerBrokers are the ids that no broker of this cluster may have.
	PeerBrokers []int32 `cbor:"5,keyasint,omitempty"`
	// Followed is the entry of the peer's metadata log that last changed something here. An older image of the peer
	// would make a new topic look deleted.
	Followed uint64 `cbor:"6,keyasint,omitempty"`
	// Torn lists the transactions that the last failover may have torn.
	Torn []string `cbor:"7,keyasint,omitempty"`
	// SinceMs is when the role last changed.
	SinceMs int64 `cbor:"8,keyasint,omitempty"`
}

// Role is where a cluster of a pair stands. Only a Primary takes writes.
//
//	switchover  Standby -> TakingOver -> Demoting -> Primary, while the peer goes Primary -> Yielding -> Standby
//	failover    Standby -> FailingOver -> Recovering -> Primary, and the peer, once it hears, Primary -> Superseded
//	failback    Superseded -> Salvaging -> Cutting -> Standby
type Role int8

// The roles. The numbers are stored.
const (
	Primary     Role = iota
	Yielding         // fenced, and still read
	Standby          // copies the primary
	TakingOver       // has the peer yield, and copies to its end
	Demoting         // has everything, and has the peer stand by
	FailingOver      // has stopped copying, and finds where each copy ends
	Recovering       // ends the open transactions, and rewinds the groups that are ahead
	Superseded       // was the primary, and may hold records that the new one lacks
	Salvaging        // copies those to salvage topics
	Cutting          // removes them from the topics
)

func (r Role) String() string {
	return [...]string{
		"primary", "yielding", "standby", "taking over", "demoting its peer", "failing over", "recovering", "superseded", "salvaging", "cutting",
	}[r]
}

// Follows reports whether a cluster in the role copies its peer.
func (r Role) Follows() bool { return r == Standby || r == TakingOver || r == Demoting }

// IsSuperseded reports whether a cluster in the role was the primary until a failover, and is not yet the standby.
func (r Role) IsSuperseded() bool { return r == Superseded || r == Salvaging || r == Cutting }

// Side is what a cluster of a pair tells an operator's tool of itself.
type Side struct {
	ClusterID  protocol.UUID `cbor:"1,keyasint"`
	Role       Role          `cbor:"2,keyasint"`
	Generation int64         `cbor:"3,keyasint"`
}

// Mirror says which topic of a link's source a topic is the copy of.
type Mirror struct {
	Link       string        `cbor:"1,keyasint"`
	SourceName string        `cbor:"2,keyasint"`
	SourceID   protocol.UUID `cbor:"3,keyasint"`
	Origin     Origin        `cbor:"4,keyasint"`
	// Ends is set once the topic is promoted, and says where each partition's copy ended.
	Ends []Fork `cbor:"5,keyasint,omitempty"`
}

// IsFollowing reports whether the topic is a mirror that has not been promoted. m may be nil.
func (m *Mirror) IsFollowing() bool { return m != nil && m.Ends == nil }

// Origin is where a topic's records were first written.
type Origin struct {
	Cluster string        `cbor:"1,keyasint"`
	Topic   protocol.UUID `cbor:"2,keyasint"`
}

// Origin returns the origin of a topic of this cluster.
func (m *Image) Origin(t *Topic) Origin {
	if t.Mirror.IsFollowing() {
		return t.Mirror.Origin
	}
	return Origin{Cluster: m.PublicClusterID(), Topic: t.ID}
}

// Fork is where a copy ended when it was promoted.
type Fork struct {
	Offset    int64 `cbor:"1,keyasint"`
	LastEpoch int32 `cbor:"2,keyasint"`
}

// UnknownFork is that of a partition that had no leader to ask.
var UnknownFork = Fork{Offset: -1, LastEpoch: -1}

// Salvage says what a salvage topic keeps: records that the primary no longer has, or never had.
type Salvage struct {
	Of     string `cbor:"1,keyasint"`
	MadeMs int64  `cbor:"2,keyasint"`
	// ExpiresMs is 0 for one that stays until it is deleted.
	ExpiresMs int64 `cbor:"3,keyasint,omitempty"`
	// TailOf is the topic whose tail it holds from the pair's Generation. It is zero if it is a whole topic.
	TailOf     protocol.UUID `cbor:"4,keyasint"`
	Generation int64         `cbor:"5,keyasint,omitempty"`
	// Config holds the overrides that the topic had, with which it is made again.
	Config map[string]string `cbor:"6,keyasint,omitempty"`
}

// Link returns the link of that name, or nil.
func (m *Image) Link(name string) *Link { return m.links[name] }

// Links returns the links by name.
func (m *Image) Links() (all []*Link) {
	for _, name := range slices.Sorted(maps.Keys(m.links)) {
		all = append(all, m.links[name])
	}
	return all
}

// StandbyLink returns the one link that has a Pair, or nil.
func (m *Image) StandbyLink() *Link { return m.standbyLink }

// Role returns the cluster's role, which outside a pair is Primary.
func (m *Image) Role() Role {
	if m.standbyLink == nil {
		return Primary
	}
	return m.standbyLink.Pair.Role
}

// HasUnamended reports whether a coordinator still waits for the last failover.
func (m *Image) HasUnamended() bool {
	return slices.ContainsFunc(m.InternalTopics(), func(t *Topic) bool { return len(t.Unamended) > 0 })
}

// Access is what may be done to a partition. One that allows nothing may be repaired.
type Access struct {
	// Reads and Writes are those of clients and coordinators.
	Reads, Writes bool
	// Copies are batches that keep the offsets of another log.
	Copies bool
}

// Access returns what the cluster's role and the topic's kind allow.
func (m *Image) Access(t *Topic, partition int32) Access {
	if slices.Contains(t.Unamended, partition) {
		return Access{}
	}
	role := m.Role()
	isCopy := t.Salvage != nil || m.LinkOf(t) != nil
	return Access{Reads: role == Primary || role == Yielding, Writes: role == Primary && !isCopy, Copies: isCopy}
}

// LinkOf returns the link that is to copy a topic now, or nil. A standby copies its primary's mirrors from the
// primary, and takes over their links when it is promoted.
func (m *Image) LinkOf(t *Topic) *Link {
	switch role := m.Role(); {
	case t.Salvage != nil:
		return nil
	case role.Follows():
		return m.standbyLink
	case role == Primary && t.Mirror.IsFollowing():
		return m.links[t.Mirror.Link]
	}
	return nil
}

// setLink takes nil to remove one.
func (d *Draft) setLink(name string, link *Link) {
	links := make(map[string]*Link, len(d.links)+1)
	maps.Copy(links, d.links)
	if links[name] = link; link == nil {
		delete(links, name)
	}
	d.links, d.standbyLink = links, nil
	for _, link := range links {
		if link.Pair != nil {
			d.standbyLink = link
		}
	}
}
