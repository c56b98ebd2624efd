package controller

import (
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// keepAll holds the settings of a salvage topic.
var keepAll = map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}

// salvagedConfig is nil for no overrides, as it is once it has been stored.
func salvagedConfig(t *metadata.Topic) map[string]string {
	if values := standbyConfig(t.Config, nil); len(values) > 0 {
		return values
	}
	return nil
}

// salvage frees a topic's name and keeps its records.
func (x *change) salvage(id protocol.UUID, now time.Time, expiresMs int64) {
	switch t := x.TopicByID(id); {
	case t == nil || t.Salvage != nil:
	case protocol.IsInternalTopic(t.Name):
		x.emit(metadata.Record{RemoveTopic: new(id)})
	default:
		name := x.salvageName(t, now)
		x.editTopic(t, func(t *metadata.Topic) {
			t.Salvage = &metadata.Salvage{Of: t.Name, MadeMs: now.UnixMilli(), ExpiresMs: expiresMs, Config: salvagedConfig(t)}
			t.Name, t.Config, t.Mirror, t.Forks = name, keepAll, nil, nil
		})
		x.note(slog.LevelInfo, "keeping a topic that the primary does not have", "topic", t.Name, "as", name)
	}
}

// SalvagePrefix begins the name of a salvage topic, so that no pattern of a consumer or a link takes it for the topic
// itself.
const SalvagePrefix = "__salvage."

func (x *change) salvageName(t *metadata.Topic, now time.Time) string {
	const keptLength = 200
	for at := now.UTC(); ; at = at.Add(time.Second) {
		name := SalvagePrefix + t.Name[:min(len(t.Name), keptLength)] + "." + at.Format("20060102-150405")
		if x.checkNewName(name) == nil {
			return name
		}
	}
}

// SalvageTopics returns them all, by name.
func SalvageTopics(image *metadata.Image) (topics []*metadata.Topic) {
	for t := range image.TopicsFrom(SalvagePrefix) {
		if t.Name > SalvagePrefix+"~" {
			break
		}
		if t.Salvage != nil {
			topics = append(topics, t)
		}
	}
	return topics
}

// ExpiredSalvage returns the salvage topics whose time is up.
func ExpiredSalvage(image *metadata.Image, now time.Time) (ids []protocol.UUID) {
	for _, t := range SalvageTopics(image) {
		if t.Salvage.ExpiresMs > 0 && t.Salvage.ExpiresMs <= now.UnixMilli() {
			ids = append(ids, t.ID)
		}
	}
	return ids
}

// TailSalvage returns, by the id of their topic, the salvage topics for the tails of the present failback.
func TailSalvage(image *metadata.Image) map[protocol.UUID]*metadata.Topic {
	tails := map[protocol.UUID]*metadata.Topic{}
	for t := range image.Topics() {
		if t.Salvage != nil && !t.Salvage.TailOf.IsZero() && t.Salvage.Generation == image.StandbyLink().Pair.Generation {
			tails[t.Salvage.TailOf] = t
		}
	}
	return tails
}

func (x *change) salvageTails(ids []protocol.UUID, now time.Time) error {
	pair, made := x.StandbyLink().Pair, TailSalvage(x.Image)
	if pair.Role != metadata.Salvaging {
		return protocol.Errorf(kerr.InvalidUpdateVersion, "The cluster has moved on, and is %s.", pair.Role)
	}
	for _, id := range ids {
		t := x.TopicByID(id)
		if t == nil || made[id] != nil {
			continue
		}
		var epochs []int32
		for _, p := range t.Partitions() {
			epochs = append(epochs, p.LeaderEpoch)
		}
		salvage := &metadata.Salvage{Of: t.Name, MadeMs: now.UnixMilli(), TailOf: id, Generation: pair.Generation, Config: salvagedConfig(t)}
		if err := x.addCopy(&metadata.Topic{Name: x.salvageName(t, now), Config: keepAll, Salvage: salvage}, min(t.Factor, x.NumBrokers()), epochs); err != nil {
			return err
		}
	}
	return nil
}
