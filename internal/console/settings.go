package console

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
)

// destructiveSettings can delete records that a topic holds now.
var destructiveSettings = []string{
	"cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms", "unclean.leader.election.enable",
}

type settingRow struct {
	Name, Value, Help string
	// InWords is a time or a size as people say it.
	InWords string
	// Source is empty for a default. IsOwn is set for a topic's own value.
	Source               string
	IsOwn, IsDestructive bool
}

var sources = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicTopicConfig:         "Topic",
	kmsg.ConfigSourceDynamicBrokerConfig:        "Broker",
	kmsg.ConfigSourceDynamicDefaultBrokerConfig: "Cluster",
	kmsg.ConfigSourceStaticBrokerConfig:         "File",
}

// settingRows puts those that somebody has set before the defaults.
func settingRows(v *visit, settings []admin.Setting) (rows []settingRow) {
	slices.SortStableFunc(settings, func(a, b admin.Setting) int { return cmp.Compare(a.Source, b.Source) })
	for _, s := range search(v, settings, func(s admin.Setting) string { return s.Name }) {
		value := *cmp.Or(s.Value, new(""))
		row := settingRow{
			Name: s.Name, Value: value, Help: *cmp.Or(s.Documentation, new("")), InWords: inWords(s.Name, value), Source: sources[s.Source],
			IsOwn: s.Source == kmsg.ConfigSourceDynamicTopicConfig, IsDestructive: slices.Contains(destructiveSettings, s.Name),
		}
		if s.IsSensitive {
			row.InWords = "secret"
		}
		rows = append(rows, row)
	}
	return rows
}

func inWords(name, value string) string {
	n, err := strconv.ParseInt(value, 10, 64)
	isTime, isSize := strings.HasSuffix(name, ".ms"), strings.HasSuffix(name, ".bytes")
	switch {
	case err != nil || !isTime && !isSize:
		return ""
	case n == math.MaxInt64 || n == -1 && strings.Contains(name, "retention") && !strings.Contains(name, "local"):
		return "no limit"
	case isSize && n >= 1024:
		return formatBytes(n)
	case isTime && n >= 2000 && n < math.MaxInt64/int64(time.Millisecond):
		return formatSpan(time.Duration(n) * time.Millisecond)
	}
	return ""
}

type topicSettingsPage struct {
	Topic    topicRow
	Settings []settingRow
	// SettingsProblem says why they are not shown.
	SettingsProblem string
}

func showTopicSettings(v *visit) (any, error) {
	t, err := v.topic()
	if err != nil {
		return nil, err
	}
	settings, err := admin.ExplainSettings(v.ctx, v.client, kmsg.ConfigResourceTypeTopic, t.Name)
	p := &topicSettingsPage{Topic: newTopicRow(*t), Settings: settingRows(v, settings)}
	if err != nil {
		p.SettingsProblem = sentence(err)
	}
	return p, nil
}

func alterTopic(v *visit) (string, error) {
	topic, name := v.r.PathValue("topic"), v.Field("setting")
	if slices.Contains(destructiveSettings, name) {
		if err := v.confirm(topic); err != nil {
			return "", err
		}
	}
	set, remove := map[string]string{name: v.Field("value")}, []string(nil)
	if v.Field("default") != "" {
		set, remove = nil, []string{name}
	}
	return done(v.Path(), "setting-saved"), admin.AlterSettings(v.ctx, v.client, kmsg.ConfigResourceTypeTopic, topic, set, remove)
}

func growTopic(v *visit) (string, error) {
	topic := v.r.PathValue("topic")
	count, err := v.number("partitions", 0, 1, math.MaxInt32)
	if err == nil {
		_, err = admin.GrowTopics(v.ctx, v.client, kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: int32(count)})
	}
	return done(topicURL(topic), "topic-grown"), err
}

func deleteTopic(v *visit) (string, error) {
	topic := v.r.PathValue("topic")
	if err := v.confirm(topic); err != nil {
		return "", err
	}
	return done("/topics", "topic-deleted"), admin.DeleteTopics(v.ctx, v.client, topic)
}
