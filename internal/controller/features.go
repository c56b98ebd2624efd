package controller

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Peer is a controller and the features that it supports. Features is nil if it did not answer.
type Peer struct {
	ID       int32
	Features map[string]metadata.Range
}

// Kafka's upgrade types.
const (
	upgrade         = 1
	unsafeDowngrade = 3
)

// UpdateFeatures finalizes feature levels, all of the request's or none. controllers includes this one.
func (c *Controller) UpdateFeatures(image *metadata.Image, req *kmsg.UpdateFeaturesRequest, controllers []Peer) (Decision, *kmsg.UpdateFeaturesResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.UpdateFeaturesResponse)
	levels := maps.Clone(image.Features())
	var results []kmsg.UpdateFeaturesResponseResult
	for _, update := range req.FeatureUpdates {
		if req.Version == 0 {
			if update.UpgradeType = upgrade; update.AllowDowngrade {
				update.UpgradeType = unsafeDowngrade
			}
		}
		if err := checkFeature(image, update, controllers); err != nil {
			resp.ErrorCode, resp.ErrorMessage = outcome(err)
			return x.decide(), resp
		}
		if levels[update.Feature] = update.MaxVersionLevel; update.MaxVersionLevel == 0 {
			delete(levels, update.Feature)
		}
		results = append(results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	resp.Results = results
	if !maps.Equal(levels, image.Features()) {
		x.emit(metadata.Record{Features: &metadata.Features{Levels: levels, Epoch: image.FeaturesEpoch() + 1}})
	}
	return x.decideUnless(req.ValidateOnly), resp
}

func checkFeature(image *metadata.Image, update kmsg.UpdateFeaturesRequestFeatureUpdate, controllers []Peer) error {
	name, level := update.Feature, update.MaxVersionLevel
	refuse := func(format string, args ...any) error {
		return protocol.Errorf(kerr.InvalidUpdateVersion, "Cannot set %s to %d: "+format, append([]any{name, level}, args...)...)
	}
	switch current := image.Features()[name]; {
	case update.UpgradeType < upgrade || update.UpgradeType > unsafeDowngrade:
		return refuse("upgrade type %d is unknown.", update.UpgradeType)
	case !slices.Contains([]string{metadata.VersionFeature, metadata.TransactionFeature, metadata.GroupFeature}, name):
		return refuse("there is no such feature.")
	case level == current:
		return nil
	case level < current && name == metadata.VersionFeature:
		return refuse("the log already holds records of version %d.", current)
	case level < current && update.UpgradeType == upgrade:
		return refuse("that is a downgrade from %d, and the request allows none.", current)
	case level > current && update.UpgradeType != upgrade && !update.AllowDowngrade:
		return refuse("the request is for a downgrade, and the level is %d.", current)
	}
	for _, peer := range controllers {
		if peer.Features == nil {
			return refuse("controller %d does not answer.", peer.ID)
		}
		if supported := peer.Features[name]; !supported.Contains(level) {
			return refuse("controller %d supports %d to %d.", peer.ID, supported.Min, supported.Max)
		}
	}
	for b := range image.Brokers() {
		if supported := b.Features[name]; !supported.Contains(level) {
			return refuse("broker %d supports %d to %d.", b.ID, supported.Min, supported.Max)
		}
	}
	return nil
}
