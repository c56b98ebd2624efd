package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// firstPatience is how long the first broker that is asked may take. It doubles with each that is too slow, so
	// that a silent one costs little and a large reply still gets through.
	firstPatience = 2 * time.Second
	sourceTimeout = 32 * time.Second
	// favorLimit is how long one broker is asked before another is. One that is cut off from its cluster goes on
	// answering, with what it last knew.
	favorLimit = time.Second

	// metadataVersion is the first with which a topic's id can be relied on.
	metadataVersion = 12
)

// source is the way to the other cluster of a link.
type source struct {
	*pool
	seeds []string

	mu        sync.Mutex
	brokers   []string // as it last advertised them, in order
	favorite  string   // the last that answered
	favoredAt time.Time
	patience  time.Duration
}

func (l *Links) newSource(link *metadata.Link) *source {
	s := &source{patience: firstPatience}
	for seed := range strings.SplitSeq(link.Source, ",") {
		s.seeds = append(s.seeds, strings.TrimSpace(seed))
	}
	var properties client.Properties
	for _, key := range slices.Sorted(maps.Keys(link.Client)) {
		properties = append(properties, client.Property{Key: key, Value: link.Client[key], Origin: "the link's source config", FromFile: true})
	}
	// The properties are read for each connection, so that a store that is renewed, or put in place late, is used.
	s.pool = newPool(func(ctx context.Context, address string) (net.Conn, error) {
		dial, err := client.LinkDialer(properties, l.Connect)
		if err != nil {
			return nil, err
		}
		return dial(ctx, address)
	})
	return s
}

func (s *source) learn(brokers []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.brokers = slices.Sorted(slices.Values(brokers))
}

// candidates returns every address, beginning with the favorite.
func (s *source) candidates() ([]string, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.brokers) > 0 && time.Since(s.favoredAt) > favorLimit {
		s.favorite, s.favoredAt = s.brokers[(slices.Index(s.brokers, s.favorite)+1)%len(s.brokers)], time.Now()
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.seeds, s.brokers))))
	first := max(0, slices.Index(all, s.favorite))
	return slices.Concat(all[first:], all[:first]), s.patience
}

// moveOn makes the broker after the favorite the next to be asked.
func (s *source) moveOn() {
	all, _ := s.candidates()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.favorite, s.favoredAt = all[1%len(all)], time.Now()
}

// any has ask try one broker after another, until one answers. Each gets extra beyond the usual patience.
func (s *source) any(ctx context.Context, extra time.Duration, ask func(context.Context, kmsg.Requestor) error) (first error) {
	all, patience := s.candidates()
	for _, address := range all {
		attempt, cancel := context.WithTimeout(ctx, patience+extra)
		err := ask(attempt, s.to(address))
		isSlow := attempt.Err() != nil
		cancel()
		if ctx.Err() == nil && !isRefusal(err) && err != nil {
			if isSlow {
				err, patience = errors.New("it does not answer"), min(2*patience, sourceTimeout)
			}
			if s.moveOn(); first == nil {
				first = fmt.Errorf("%s: %w", address, err)
			}
			continue
		}
		s.mu.Lock()
		s.favorite, s.patience = address, firstPatience
		s.mu.Unlock()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patience = patience
	return first
}

// isRefusal tells an answer that says no from a failure to get one.
func isRefusal(err error) bool {
	_, ok := errors.AsType[*kerr.Error](err)
	return ok
}

// askAny sends one of Kafka's requests to any broker.
func askAny[R kmsg.Response](ctx context.Context, s *source, req kmsg.Request) (typed R, err error) {
	err = s.any(ctx, 0, func(ctx context.Context, broker kmsg.Requestor) error {
		resp, err := broker.Request(ctx, req)
		if err == nil {
			typed = resp.(R)
		}
		return err
	})
	return typed, err
}

// askAt sends one to a given broker.
func askAt[R kmsg.Response](ctx context.Context, s *source, address string, req kmsg.Request) (typed R, err error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	resp, err := s.to(address).Request(ctx, req)
	if err != nil {
		return typed, fmt.Errorf("%s: %w", address, err)
	}
	return resp.(R), nil
}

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

// bounds are a source partition's start offset and high watermark, or why they are not known.
type bounds struct {
	start, end int64
	err        error
}

// boundsOf asks the partitions' leaders.
func (s *source) boundsOf(ctx context.Context, locate locator, originals []original) map[original]bounds {
	all, byLeader := map[original]bounds{}, map[string][]original{}
	for _, o := range originals {
		l, err := locate(o)
		if all[o] = (bounds{err: err}); err == nil {
			byLeader[l.address] = append(byLeader[l.address], o)
		}
	}
	var mu sync.Mutex
	flow.InParallel(parallelism, slices.Collect(maps.Keys(byLeader)), func(_ int, address string) {
		const earliest, latest = -2, -1
		starts, startErr := s.listOffsets(ctx, locate, address, byLeader[address], earliest)
		ends, endErr := s.listOffsets(ctx, locate, address, byLeader[address], latest)
		mu.Lock()
		defer mu.Unlock()
		for _, o := range byLeader[address] {
			name := protocol.TopicPartition{Topic: o.topic, Partition: o.Partition}
			start, hasStart := starts[name]
			end, hasEnd := ends[name]
			if all[o] = (bounds{start: start, end: end}); !hasStart || !hasEnd {
				all[o] = bounds{err: errors.Join(errNoLeader, startErr, endErr)}
			}
		}
	})
	return all
}

// listOffsets leaves out the partitions for which the broker has an error.
func (s *source) listOffsets(ctx context.Context, locate locator, address string, originals []original, timestamp int64) (map[protocol.TopicPartition]int64, error) {
	req, places := &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: -1}, map[string]int{}
	for _, o := range originals {
		if _, ok := places[o.topic]; !ok {
			places[o.topic], req.Topics = len(req.Topics), append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: o.topic})
		}
		l, _ := locate(o)
		t := &req.Topics[places[o.topic]]
		t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: o.Partition, CurrentLeaderEpoch: l.epoch, Timestamp: timestamp})
	}
	resp, err := askAt[*kmsg.ListOffsetsResponse](ctx, s, address, req)
	if err != nil {
		return nil, err
	}
	offsets := map[protocol.TopicPartition]int64{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				offsets[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = p.Offset
			}
		}
	}
	return offsets, nil
}
