package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds how a link learns which topics its source has, and who leads their partitions.

// metadataVersion is the first with which a topic's id can be relied on.
const metadataVersion = 12

// identify returns the id of a cluster that a topic link can copy.
func (s *source) identify(ctx context.Context) (string, error) {
	versions, err := askAny[*kmsg.ApiVersionsResponse](ctx, s, &kmsg.ApiVersionsRequest{})
	if err != nil {
		return "", err
	}
	if (&client.Client{Versions: versions}).MaxVersion(kmsg.Metadata) < metadataVersion {
		return "", errors.New("a link needs the brokers of Klamm, or of Kafka 3.1 or later; for older ones use klamm mirror-maker")
	}
	described, err := s.describe(ctx, "", []string{})
	if err != nil {
		return "", fmt.Errorf("%w; if the source wants a login, give --source-config", err)
	}
	return described.clusterID, nil
}

// sourceTopics is a source's Metadata.
type sourceTopics struct {
	clusterID string
	addresses map[int32]string
	topics    map[string]*kmsg.MetadataResponseTopic
}

// describe asks about some topics, or for nil about all. Unless clusterID is empty, it must be the source's.
func (s *source) describe(ctx context.Context, clusterID string, names []string) (*sourceTopics, error) {
	req := &kmsg.MetadataRequest{Version: metadataVersion}
	if req.UnknownTags.Set(protocol.LinkTag, nil); names != nil {
		req.Topics = make([]kmsg.MetadataRequestTopic, len(names))
		for i := range names {
			req.Topics[i].Topic = &names[i]
		}
	}
	resp, err := askAny[*kmsg.MetadataResponse](ctx, s, req)
	if err != nil {
		return nil, err
	}
	if resp.ClusterID == nil || clusterID != "" && *resp.ClusterID != clusterID {
		s.moveOn()
		return nil, fmt.Errorf("the source is not cluster %s, which the link was made to", clusterID)
	}
	described := &sourceTopics{clusterID: *resp.ClusterID, addresses: map[int32]string{}, topics: map[string]*kmsg.MetadataResponseTopic{}}
	for _, b := range resp.Brokers {
		described.addresses[b.NodeID] = protocol.Address(b.Host, b.Port)
	}
	for i, t := range resp.Topics {
		if t.Topic != nil {
			slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
			described.topics[*t.Topic] = &resp.Topics[i]
		}
	}
	s.learn(slices.Collect(maps.Values(described.addresses)))
	return described, nil
}

// originOf returns where a topic of the source was first written. Only Klamm has mirrors, and says so.
func (d *sourceTopics) originOf(t *kmsg.MetadataResponseTopic) metadata.Origin {
	var origin metadata.Origin
	if tag, ok := protocol.LinkTagOf(&t.UnknownTags); ok && wire.DecodeCBOR(tag, &origin) == nil {
		return origin
	}
	return metadata.Origin{Cluster: d.clusterID, Topic: t.TopicID}
}

// TagOrigins adds to a Metadata reply for a link what originOf reads.
func TagOrigins(image *metadata.Image, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	if _, isLink := protocol.LinkTagOf(&req.UnknownTags); !isLink {
		return
	}
	for i, described := range resp.Topics {
		if t := image.TopicByID(described.TopicID); t != nil && described.ErrorCode == 0 && t.Mirror.IsFollowing() {
			resp.Topics[i].UnknownTags.Set(protocol.LinkTag, wire.EncodeCBOR(t.Mirror.Origin))
		}
	}
}

// original names the partition of the source that one here is a copy of.
type original struct {
	protocol.PartitionID
	topic string
}

// originalOf takes a topic that image.LinkOf has a link for.
func originalOf(link *metadata.Link, t *metadata.Topic, index int32) original {
	if link.Pair != nil {
		return original{protocol.PartitionID{TopicID: t.ID, Partition: index}, t.Name}
	}
	return original{protocol.PartitionID{TopicID: t.Mirror.SourceID, Partition: index}, t.Mirror.SourceName}
}

// leader is who leads a partition of the source.
type leader struct {
	address string
	epoch   int32
}

// locator finds a partition's leader in what was last heard from the source.
type locator func(original) (leader, error)

var errNoLeader = errors.New("the partition has no leader at the source")

func (d *sourceTopics) locate(o original) (leader, error) {
	switch t := d.topics[o.topic]; {
	case t == nil:
		return leader{}, errNoLeader
	case t.ErrorCode == kerr.UnknownTopicOrPartition.Code:
		return leader{}, &halt{reason: "the topic has been deleted at the source. Promote this copy to keep it, or delete it"}
	case t.ErrorCode != 0:
		return leader{}, fmt.Errorf("the source refuses the topic: %w", kerr.ErrorForCode(t.ErrorCode))
	case t.TopicID != o.TopicID:
		return leader{}, &halt{isReplaced: true, reason: "the topic has been deleted at the source and made again. " +
			"Resume with --accept-loss to drop this copy and start on the new topic"}
	case int(o.Partition) >= len(t.Partitions) || d.addresses[t.Partitions[o.Partition].Leader] == "":
		return leader{}, errNoLeader
	default:
		p := &t.Partitions[o.Partition]
		return leader{d.addresses[p.Leader], p.LeaderEpoch}, nil
	}
}

// locator finds the leaders of these mirrors' originals.
func (r *run) locator(ctx context.Context, mirrors []*metadata.Topic) (locator, error) {
	if r.started.Pair != nil {
		return r.locateAtPrimary, nil
	}
	names := []string{}
	for _, t := range mirrors {
		names = append(names, t.Mirror.SourceName)
	}
	described, err := r.source.describe(ctx, r.started.SourceID, names)
	if err != nil {
		return nil, err
	}
	return described.locate, nil
}

func (r *run) locateAtPrimary(o original) (leader, error) {
	peer := r.primary(r.image())
	if peer == nil {
		return leader{}, errNoPrimary
	}
	t := peer.TopicByID(o.TopicID)
	if t == nil || t.Partition(o.Partition) == nil {
		return leader{}, errNotAtPrimary
	}
	p := t.Partition(o.Partition)
	if b := peer.Broker(p.Leader); b != nil {
		if endpoint, ok := b.Endpoint(peer.listener); ok {
			return leader{endpoint.Address(), p.LeaderEpoch}, nil
		}
	}
	return leader{}, errNoLeader
}

// errNotAtPrimary is for a topic that is about to be salvaged, or for a partition that a superseded primary added.
var errNotAtPrimary = errors.New("the primary does not have the partition")
