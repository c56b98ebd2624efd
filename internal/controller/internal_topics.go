package controller

import (
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// InternalTopic is a coordinator's topic as a broker's settings want it.
type InternalTopic struct {
	Name       string            `cbor:"1,keyasint"`
	Partitions int32             `cbor:"2,keyasint"`
	Factor     int               `cbor:"3,keyasint"`
	Config     map[string]string `cbor:"4,keyasint,omitempty"`
}

// EnsureInternalTopic creates the topic unless it exists, with as many of the wanted replicas as there are brokers.
func (c *Controller) EnsureInternalTopic(image *metadata.Image, wanted InternalTopic) (Decision, error) {
	x := c.begin(image)
	if image.Topic(wanted.Name) != nil {
		return x.decide(), nil
	}
	if image.Role() != metadata.Primary {
		return x.decide(), errNotPrimary(image)
	}
	if !protocol.IsInternalTopic(wanted.Name) || wanted.Partitions < 1 || wanted.Partitions > MaxNewPartitions || wanted.Factor < 1 {
		return x.decide(), protocol.Errorf(kerr.InvalidRequest, "%q with %d partitions of %d replicas is not a valid internal topic.",
			wanted.Name, wanted.Partitions, wanted.Factor)
	}
	if err := x.checkNewName(wanted.Name); err != nil {
		return x.decide(), err
	}
	if err := config.ValidateTopic(wanted.Config); err != nil {
		return x.decide(), err
	}
	assignments, err := x.newPlacer(nil).placeAll(wanted.Partitions, min(wanted.Factor, image.NumBrokers()))
	if err == nil {
		x.warnIfUnreplicated(x.addTopic(&metadata.Topic{Name: wanted.Name, Config: wanted.Config, WantedFactor: wanted.Factor}, assignments))
	}
	return x.decide(), err
}

func (x *change) warnIfUnreplicated(t *metadata.Topic) {
	if t.WantedFactor == 1 && len(t.Partition(0).Replicas) == 1 && x.NumBrokers() > 1 {
		x.note(slog.LevelWarn, "a broker's settings gave an internal topic one replica, so losing one broker loses part of it; "+
			"reassign its partitions to more", "topic", t.Name, "brokers", x.NumBrokers())
	}
}

// growInternalTopics starts the reassignments that bring internal topics toward their wanted factor.
func (x *change) growInternalTopics() {
	for _, t := range x.InternalTopics() {
		x.warnIfUnreplicated(t)
		factor := min(t.WantedFactor, x.NumBrokers())
		if factor <= t.Factor {
			continue
		}
		x.editTopic(t, func(t *metadata.Topic) { t.Factor = factor })
		pl := x.newPlacer(t)
		for i, p := range t.Partitions() {
			if len(p.Replicas) >= factor || len(p.Removing) > 0 {
				continue // an operator has taken this partition in hand
			}
			if target := pl.grow(p.Replicas, factor); target != nil {
				x.update(t, i, func(p *metadata.Partition) { x.retarget(p, target) })
			}
		}
	}
}
