package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const metadataVersion = "metadata.version"

// kafkaReleases names Apache Kafka's levels of metadata.version, from 1 up.
var kafkaReleases = strings.Fields(`
	3.0-IV1 3.1-IV0 3.2-IV0 3.3-IV0 3.3-IV1 3.3-IV2 3.3-IV3 3.4-IV0 3.5-IV0 3.5-IV1 3.5-IV2 3.6-IV0 3.6-IV1 3.6-IV2
	3.7-IV0 3.7-IV1 3.7-IV2 3.7-IV3 3.7-IV4 3.8-IV0 3.9-IV0 4.0-IV0 4.0-IV1 4.0-IV2 4.0-IV3 4.1-IV0 4.1-IV1
	4.2-IV0 4.2-IV1 4.3-IV0 4.4-IV0 4.4-IV1 4.4-IV2`)

// kafkaFeatures says with which of them a feature came to have each level, in order.
var kafkaFeatures = []struct {
	since, name string
	level       int16
}{
	{"3.9-IV0", "kraft.version", 1}, {"4.0-IV0", "group.version", 1}, {"4.0-IV2", "transaction.version", 2},
	{"4.1-IV0", "eligible.leader.replicas.version", 1}, {"4.2-IV0", "share.version", 1}, {"4.2-IV1", "streams.version", 1},
	{"4.4-IV0", "share.version", 2},
}

// hasReleaseNames tells Kafka's metadata.version from Klamm's, which counts from 1 by itself. Every Kafka that can
// change it supports level 7.
func (f feature) hasReleaseNames() bool { return f.Name == metadataVersion && f.Max >= 7 }

func (f feature) levelName(level int16) string {
	if f.hasReleaseNames() && level >= 1 && int(level) <= len(kafkaReleases) {
		return kafkaReleases[level-1]
	}
	return strconv.Itoa(int(level))
}

// releaseLevels returns the level that each supported feature has in a release, such as 4.1, 4.1.2 or 4.1-IV0.
func releaseLevels(release string, supported []feature) (map[string]int16, error) {
	if !slices.ContainsFunc(supported, feature.hasReleaseNames) {
		return nil, errors.New("cannot work here: this cluster's levels do not follow Apache Kafka's releases; give --feature name=level, or to upgrade all, no flag")
	}
	last := -1
	for i, name := range kafkaReleases {
		if minor, _, _ := strings.Cut(name, "-"); name == release || strings.HasPrefix(release+".", minor+".") {
			last = i
		}
	}
	if last < 0 {
		return nil, fmt.Errorf("%q is not a release from %s to %s", release, kafkaReleases[0], kafkaReleases[len(kafkaReleases)-1])
	}
	levels := map[string]int16{}
	for _, f := range supported {
		levels[f.Name] = 0
		for _, step := range kafkaFeatures {
			if step.name == f.Name && slices.Index(kafkaReleases, step.since) <= last {
				levels[f.Name] = step.level
			}
		}
	}
	levels[metadataVersion] = int16(last + 1)
	return levels, nil
}
