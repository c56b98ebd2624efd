package controller

import (
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// maxLinks is the most links that a cluster may have.
const maxLinks = 256

// LinkChange is one change to a link, or to what it copies. Each may be asked for again after a lost reply. Beside
// Name and ID, one field is set.
type LinkChange struct {
	Name string        `cbor:"1,keyasint"`
	ID   protocol.UUID `cbor:"2,keyasint"`

	Create      *NewLink        `cbor:"3,keyasint,omitempty"`
	Alter       *LinkAlteration `cbor:"4,keyasint,omitempty"`
	Delete      bool            `cbor:"5,keyasint,omitempty"`
	Follow      *Following      `cbor:"6,keyasint,omitempty"`
	Raise       []EpochRaise    `cbor:"7,keyasint,omitempty"`
	Promote     []TopicForks    `cbor:"8,keyasint,omitempty"`
	Step        *PairStep       `cbor:"9,keyasint,omitempty"`
	PeerBrokers []int32         `cbor:"10,keyasint,omitempty"`
	// SalvageTails makes a salvage topic for the tail of each of these.
	SalvageTails []protocol.UUID `cbor:"11,keyasint,omitempty"`
	// Drop deletes mirrors and salvage topics.
	Drop    []protocol.UUID `cbor:"12,keyasint,omitempty"`
	Amended *Amended        `cbor:"13,keyasint,omitempty"`
}

// NewLink is a link to create.
type NewLink struct {
	Link metadata.Link `cbor:"1,keyasint"`
	// PublicID is the id that a standby is to show its clients.
	PublicID     string `cbor:"2,keyasint,omitempty"`
	ValidateOnly bool   `cbor:"3,keyasint,omitempty"`
}

// LinkAlteration sets those of a link's fields that are not nil here.
type LinkAlteration struct {
	Source         *string            `cbor:"1,keyasint"`
	Client         *map[string]string `cbor:"2,keyasint"`
	Topics         *string            `cbor:"3,keyasint"`
	BytesPerSecond *int64             `cbor:"4,keyasint"`
	Paused         *bool              `cbor:"5,keyasint"`
	CopiesAccess   *bool              `cbor:"6,keyasint"`
}

// Apply returns the link as it is to be.
func (a *LinkAlteration) Apply(link metadata.Link) *metadata.Link {
	setIf(&link.Source, a.Source)
	setIf(&link.Client, a.Client)
	setIf(&link.Topics, a.Topics)
	setIf(&link.BytesPerSecond, a.BytesPerSecond)
	setIf(&link.Paused, a.Paused)
	setIf(&link.CopiesAccess, a.CopiesAccess)
	return &link
}

func setIf[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// LinkOutcome is the reply to a LinkChange.
type LinkOutcome struct {
	// Index is an entry of the metadata log that holds the change.
	Index uint64 `cbor:"1,keyasint"`
	// Skipped says, by its name at the source, why a topic is not copied.
	Skipped map[string]string `cbor:"2,keyasint,omitempty"`
}

// ChangeLink decides on a change, all of it or none. It leaves the outcome's Index to the caller.
func (c *Controller) ChangeLink(image *metadata.Image, req LinkChange, now time.Time) (decision Decision, outcome LinkOutcome, err error) {
	x, link := c.begin(image), image.Link(req.Name)
	switch {
	case req.Create != nil:
		err = x.createLink(req.Create)
		return x.decideUnless(err != nil || req.Create.ValidateOnly), outcome, err
	case link == nil && req.Delete:
	case link == nil || link.ID != req.ID:
		err = protocol.Errorf(kerr.ResourceNotFound, "Link '%s' does not exist.", req.Name)
	case link.Pair == nil && image.Role() != metadata.Primary:
		err = errNotPrimary(image)
	case req.Alter != nil:
		x.emit(metadata.Record{Link: req.Alter.Apply(*link)})
	case req.Delete:
		err = x.deleteLink(link)
	case req.Follow != nil && link.Pair == nil:
		outcome.Skipped = x.followSource(link, req.Follow)
	case req.Raise != nil:
		x.raiseEpochs(req.Raise)
	case req.Promote != nil:
		x.promoteMirrors(link, req.Promote)
	case req.Drop != nil:
		x.dropCopies(link, req.Drop)
	case req.Follow == nil && req.Step == nil && req.SalvageTails == nil && req.Amended == nil && req.PeerBrokers == nil:
		err = protocol.Errorf(kerr.UnsupportedVersion, "The controller does not know this change of a link.")
	case link.Pair == nil:
		err = protocol.Errorf(kerr.InvalidRequest, "Link '%s' is not a standby link.", req.Name)
	case req.Follow != nil:
		outcome.Skipped, err = x.followPrimary(req.Follow, now)
	case req.Step != nil:
		err = x.step(req.Step, now)
	case req.SalvageTails != nil:
		err = x.salvageTails(req.SalvageTails, now)
	case req.Amended != nil:
		x.noteAmended(req.Amended)
	default:
		x.editPair(func(p *metadata.Pair) { p.PeerBrokers = req.PeerBrokers })
	}
	return x.decideUnless(err != nil), outcome, err
}

func (x *change) createLink(req *NewLink) error {
	link := &req.Link
	switch old := x.Link(link.Name); {
	case old != nil && old.ID == link.ID:
		return nil
	case old != nil:
		return protocol.Errorf(kerr.DuplicateResource, "Link '%s' already exists.", link.Name)
	case CheckTopicName(link.Name) != nil:
		return protocol.Errorf(kerr.InvalidRequest, "A link's name may hold only ASCII letters, digits, '.', '_' and '-', and up to %d of them.", maxTopicNameLength)
	case link.Prefix != "" && CheckTopicName(link.Prefix+"x") != nil:
		return protocol.Errorf(kerr.InvalidRequest, "No topic's name can begin with the prefix %q.", link.Prefix)
	case len(x.Links()) >= maxLinks:
		return protocol.Errorf(kerr.PolicyViolation, "A cluster may have %d links.", maxLinks)
	case x.Role() != metadata.Primary:
		return errNotPrimary(x.Image)
	case link.Pair == nil && link.SourceID == x.PublicClusterID() || link.Pair != nil && link.SourceID == x.ClusterID().String():
		return protocol.Errorf(kerr.InvalidRequest, "The source is this very cluster.")
	case link.Pair != nil:
		if err := x.joinPair(req); err != nil {
			return err
		}
	}
	x.emit(metadata.Record{Link: link})
	x.note(slog.LevelInfo, "created a link", "link", link.Name, "source", link.Source)
	return nil
}

func (x *change) deleteLink(link *metadata.Link) error {
	if role := x.Role(); role.IsSuperseded() {
		x.promoteAll(nil, partingJumps)
	} else if role != metadata.Primary {
		return protocol.Errorf(kerr.PolicyViolation,
			"This cluster is %s. To make it a cluster of its own, delete the link on the primary, fail over here, and delete it here.", role)
	}
	for t := range x.before.Topics() {
		switch {
		case link.Pair != nil && (t.Salvage != nil || t.Forks != nil):
			x.editTopic(x.TopicByID(t.ID), func(t *metadata.Topic) { t.Salvage, t.Forks, t.Unamended = nil, nil, nil })
		case t.Mirror == nil || t.Mirror.Link != link.Name:
		case t.Mirror.IsFollowing():
			return protocol.Errorf(kerr.PolicyViolation,
				"Topic '%s' is still a mirror. Promote the link's topics first, or delete with --force, which promotes them as they are.", t.Name)
		default:
			x.editTopic(t, func(t *metadata.Topic) { t.Mirror = nil })
		}
	}
	x.emit(metadata.Record{RemoveLink: &link.Name})
	x.note(slog.LevelInfo, "deleted a link", "link", link.Name)
	return nil
}

func (x *change) dropCopies(link *metadata.Link, ids []protocol.UUID) {
	for _, id := range ids {
		if t := x.TopicByID(id); t != nil && (link.Pair != nil && t.Salvage != nil || t.Mirror.IsFollowing() && t.Mirror.Link == link.Name) {
			x.emit(metadata.Record{RemoveTopic: new(id)})
		}
	}
}

func errNotPrimary(image *metadata.Image) error {
	return protocol.Errorf(kerr.PolicyViolation,
		"This cluster is %s in standby link '%s', and takes no changes. Send them to the primary.", image.Role(), image.StandbyLink().Name)
}

// CheckPrimary refuses a decision that changes what a standby takes from its primary, unless this is the primary.
func CheckPrimary(image *metadata.Image, decision Decision) error {
	if image.Role() == metadata.Primary {
		return nil
	}
	isShared := func(r metadata.Record) bool {
		isNewPartition := r.Partition != nil && image.TopicByID(r.Partition.TopicID) != nil &&
			image.TopicByID(r.Partition.TopicID).Partition(r.Partition.Index) == nil
		changesTopic := r.Topic != nil && !isOnlyThrottled(image.TopicByID(r.Topic.ID), *r.Topic)
		return changesTopic || r.RemoveTopic != nil || r.RemoveACL != nil || isNewPartition || r.Undo() != metadata.Record{}
	}
	if slices.ContainsFunc(decision.Records, isShared) {
		return errNotPrimary(image)
	}
	return nil
}

// isOnlyThrottled reports whether a topic changes in nothing but the settings that a standby keeps for itself.
func isOnlyThrottled(before *metadata.Topic, after metadata.Topic) bool {
	if before == nil {
		return false
	}
	after.Config = standbyConfig(after.Config, before.Config)
	return len(metadata.Without([]metadata.Record{{Topic: &after}}, []metadata.Record{{Topic: before}})) == 0
}
