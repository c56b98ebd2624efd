package controller

import (
	"cmp"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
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
