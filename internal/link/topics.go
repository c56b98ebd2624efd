package link

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// matcher returns the test for whole names of a regular expression. The empty one matches all.
func matcher(pattern string) (func(string) bool, error) {
	if pattern == "" {
		return func(string) bool { return true }, nil
	}
	if _, err := regexp.Compile(pattern); err != nil {
		return nil, protocol.Errorf(kerr.InvalidRegularExpression, "--topics is no regular expression: %v", err)
	}
	whole, err := regexp.Compile("^(?:" + pattern + ")$")
	return whole.MatchString, err
}

// Expects reports whether a link is to make a mirror of that name. A consumer that comes first must not have an empty
// topic made in its place.
func (l *Links) Expects(ctx context.Context, name string) bool {
	for _, r := range l.allRuns() {
		link := r.link()
		sourceName, hasPrefix := strings.CutPrefix(name, link.Prefix)
		matches, err := matcher(link.Topics)
		if link.Pair != nil || !hasPrefix || err != nil || !matches(sourceName) || strings.HasPrefix(sourceName, "__") {
			continue
		}
		if link.Prefix != "" {
			return true
		}
		// Without a prefix the name may as well be a new topic of this cluster's.
		asking, cancel := context.WithTimeout(ctx, firstPatience/2)
		described, err := r.source.describe(asking, link.SourceID, []string{sourceName})
		if cancel(); err != nil {
			continue
		}
		if len(wantedTopics(l.image(), link, matches, described)) > 0 {
			return true
		}
	}
	return false
}

// followTopics is one round of a topic link: new topics, partitions, settings and epochs, and then ACLs and quotas.
func (r *run) followTopics(ctx context.Context) error {
	described, err := r.source.describe(ctx, r.started.SourceID, nil)
	if err != nil {
		return err
	}
	image := r.image()
	link := r.linkIn(image)
	matches, err := matcher(link.Topics)
	if err != nil {
		return err
	}
	sources := wantedTopics(image, link, matches, described)
	skipped, err := r.addSettings(ctx, sources)
	if err != nil {
		return err
	}
	var following controller.Following
	for _, source := range sources {
		if t := image.Topic(link.Prefix + source.Topic.Name); skipped[source.Topic.Name] == "" && !isUpToDate(link, t, source) {
			following.Topics = append(following.Topics, *source)
		}
	}
	var accessErr error
	if link.CopiesAccess {
		following.Shared, accessErr = r.accessToCopy(ctx, image, link, matches)
	}
	if following.Topics != nil || following.Shared != nil {
		outcome, err := r.change(ctx, controller.LinkChange{Follow: &following})
		if err != nil {
			return err
		}
		maps.Copy(skipped, outcome.Skipped)
	}
	r.note(func(n *runNotes) { n.Skipped = skipped })
	return accessErr
}

// wantedTopics returns, without their settings, the source's topics that have a mirror here or are to get one.
func wantedTopics(image *metadata.Image, link *metadata.Link, matches func(string) bool, described *sourceTopics) (sources []*controller.SourceTopic) {
	origins := controller.Origins(image)
	for _, name := range slices.Sorted(maps.Keys(described.topics)) {
		listed, t := described.topics[name], image.Topic(link.Prefix+name)
		source := &controller.SourceTopic{Topic: metadata.Topic{ID: listed.TopicID, Name: name}, Origin: described.originOf(listed)}
		isWanted := matches(name) && !listed.IsInternal && !strings.HasPrefix(name, "__") && !controller.IsLoop(image, origins, source)
		if t != nil && t.Mirror != nil && t.Mirror.Link == link.Name {
			isWanted = t.Mirror.IsFollowing() && t.Mirror.SourceID == source.Topic.ID
		}
		if isWanted && listed.ErrorCode == 0 {
			for _, p := range listed.Partitions {
				source.Epochs = append(source.Epochs, p.LeaderEpoch)
			}
			sources = append(sources, source)
		}
	}
	return sources
}

func isUpToDate(link *metadata.Link, t *metadata.Topic, source *controller.SourceTopic) bool {
	if t == nil || t.Mirror == nil || t.Mirror.Link != link.Name {
		return false
	}
	for i, epoch := range source.Epochs {
		if p := t.Partition(int32(i)); p == nil || p.LeaderEpoch < epoch {
			return false
		}
	}
	return maps.Equal(controller.MirrorConfig(source.Topic.Config, t.Config), t.Config)
}

// addSettings gives each topic the overrides with which it behaves here as at the source. It says why for those that
// it cannot.
func (r *run) addSettings(ctx context.Context, sources []*controller.SourceTopic) (skipped map[string]string, err error) {
	const topicsPerRequest = 500
	defaults, skipped := map[string]config.Entry{}, map[string]string{}
	for _, entry := range r.Replicas.Settings().Topic(nil).Entries() {
		defaults[entry.Name] = entry
	}
	for chunk := range slices.Chunk(sources, topicsPerRequest) {
		req, byName := &kmsg.DescribeConfigsRequest{Version: 4}, map[string]*controller.SourceTopic{}
		for _, source := range chunk {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: source.Topic.Name})
			byName[source.Topic.Name], skipped[source.Topic.Name] = source, "the source does not describe its settings"
		}
		resp, err := askAny[*kmsg.DescribeConfigsResponse](ctx, r.source, req)
		if err != nil {
			return nil, err
		}
		for _, resource := range resp.Resources {
			name := resource.ResourceName
			if err := client.Refusal(resource.ErrorCode, resource.ErrorMessage); err != nil {
				skipped[name] = fmt.Sprintf("its settings cannot be read: %v", err)
			} else if source := byName[name]; source != nil {
				source.Topic.Config = overridesFor(resource.Configs, defaults)
				delete(skipped, name)
			}
		}
	}
	return skipped, nil
}

// overridesFor keeps what is set on the topic, and whatever else would differ here. It goes by values, since Kafka
// calls a retention that comes from log.retention.hours a default. It leaves out what cannot be set here, such as
// tiered storage, and Kafka's default of never syncing.
func overridesFor(settings []kmsg.DescribeConfigsResponseResourceConfig, defaults map[string]config.Entry) map[string]string {
	overrides := map[string]string{}
	for _, setting := range settings {
		own, isKnown := defaults[setting.Name]
		if !isKnown || setting.Value == nil {
			continue
		}
		differs := (own.Value == nil || *own.Value != *setting.Value) && (setting.Name != "flush.ms" || setting.Source != kmsg.ConfigSourceDefaultConfig)
		if (setting.Source == kmsg.ConfigSourceDynamicTopicConfig || differs) && config.ValidateTopicSetting(setting.Name, *setting.Value) == nil {
			overrides[setting.Name] = *setting.Value
		}
	}
	return overrides
}
