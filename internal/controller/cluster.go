package controller

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// A producer id is a cluster's tag above a counter. Tag 0 is Apache Kafka's, whose ids a mirror may copy.
	producerCounterBits = 40
	producerTagBits     = 22
	// ProducerBlock is the number of ids that a broker is given at a time.
	ProducerBlock = 1000

	epochStride = 1 << 16
)

// Founder is a founding voter that is also a broker.
type Founder struct {
	ID   int32
	Rack string
}

// Found writes a new cluster's first records. It decides nothing if the image has them already.
// Clients are shown publicID, or if that is empty, id.
func (c *Controller) Found(image *metadata.Image, id protocol.UUID, publicID string, founders []Founder, users ...metadata.User) Decision {
	x := c.begin(image)
	if !image.ClusterID().IsZero() {
		return x.decide()
	}
	levels := map[string]int16{
		metadata.VersionFeature: metadata.LatestVersion, metadata.TransactionFeature: metadata.LatestTransactionVersion,
		metadata.GroupFeature: metadata.LatestGroupVersion,
	}
	x.emit(metadata.Record{Features: &metadata.Features{Levels: levels, Epoch: 1}})
	x.emit(metadata.Record{Cluster: &metadata.Cluster{ID: id, PublicID: cmp.Or(publicID, id.String()), NextProducerID: firstProducerID(c.random, 0)}})
	for _, founder := range founders {
		x.emit(metadata.Record{Broker: &metadata.Broker{ID: founder.ID, Rack: founder.Rack, Fenced: true, Combined: true}})
		c.sessions[founder.ID] = &session{}
	}
	for _, user := range users {
		x.emit(metadata.Record{User: &user})
	}
	return x.decide()
}

// firstProducerID draws a tag other than that of the id given.
func firstProducerID(random *rand.Rand, other int64) int64 {
	for {
		if tag := 1 + random.Int64N(1<<producerTagBits-1); tag != other>>producerCounterBits {
			return tag << producerCounterBits
		}
	}
}

// AllocateProducerIDs returns the first of ProducerBlock ids that no one else is given.
func (c *Controller) AllocateProducerIDs(image *metadata.Image, broker int32, epoch int64) (Decision, int64, error) {
	x := c.begin(image)
	if err := checkEpoch(image, broker, epoch); err != nil {
		return x.decide(), 0, err
	}
	cluster := image.Cluster()
	first := cluster.NextProducerID
	cluster.NextProducerID += ProducerBlock
	if cluster.NextProducerID>>producerCounterBits != first>>producerCounterBits {
		return x.decide(), 0, protocol.Errorf(kerr.UnknownServerError, "The cluster has used all of its producer ids.")
	}
	x.emit(metadata.Record{Cluster: &cluster})
	return x.decide(), first, nil
}

// JumpEpoch returns a multiple of 65,536 that is at least that far above epoch: clear of what another copy of
// the metadata may have counted to meanwhile.
func JumpEpoch(epoch int32) int32 { return (epoch/epochStride + 2) * epochStride }

// Recover returns the image that a new quorum starts from, given one that may be older than what the brokers have
// seen. Its counters jump clear of theirs. Its ISRs cannot be trusted, so each partition waits until all of its
// replicas' logs are compared, or the brokers that are gone for good are unregistered.
func Recover(image *metadata.Image, random *rand.Rand, now time.Time) (*metadata.Image, error) {
	const stride = 1 << 32
	cluster := image.Cluster()
	cluster.Recoveries++
	cluster.NextProducerID = firstProducerID(random, cluster.NextProducerID)
	// The clock keeps two recoveries from one backup apart.
	cluster.LastBrokerEpoch = max(cluster.LastBrokerEpoch+stride, now.UnixMilli())
	records := []metadata.Record{
		{Cluster: &cluster},
		{Features: &metadata.Features{Levels: image.Features(), Epoch: max(image.FeaturesEpoch()+stride, now.UnixMilli())}},
	}
	for b := range image.Brokers() {
		fenced := *b
		fenced.Fenced = true
		records = append(records, metadata.Record{Broker: &fenced})
	}
	for t := range image.Topics() {
		for i, old := range t.Partitions() {
			p := *old
			p.Leader, p.ISR, p.ELR = metadata.NoLeader, nil, nil
			p.LastKnownELR = slices.DeleteFunc(slices.Sorted(slices.Values(p.Replicas)), func(id int32) bool {
				return image.Broker(id) == nil
			})
			p.LeaderEpoch, p.PartitionEpoch = JumpEpoch(p.LeaderEpoch), JumpEpoch(p.PartitionEpoch)
			records = append(records, metadata.Record{Partition: &metadata.PartitionRecord{TopicID: t.ID, Index: i, State: &p}})
		}
	}
	return image.Apply(image.Index()+stride, records)
}
