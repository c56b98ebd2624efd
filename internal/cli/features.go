package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

func featuresCommand() *cobra.Command {
	const ofKafka = "it prints a table of Apache Kafka's releases; see what a cluster supports with describe"
	command := toolWithCommands("features", "Show and change the levels of a cluster's features",
		describeFeaturesCommand(),
		changeFeaturesCommand("upgrade", "Raise features; with no flag, all to the highest level supported", ""),
		changeFeaturesCommand("downgrade", "Lower features", " --feature transaction.version=1"),
		changeFeaturesCommand("disable", "Lower features to 0", " --feature group.version"),
		refusedCommand("version-mapping", ofKafka), refusedCommand("feature-dependencies", ofKafka))
	clusterFlags(command.PersistentFlags())
	return command
}

type feature struct {
	Name      string `json:"name"`
	Min       int16  `json:"supportedMinVersion"`
	Max       int16  `json:"supportedMaxVersion"`
	Finalized int16  `json:"finalizedVersionLevel"`
	Epoch     int64  `json:"epoch"`
}

// featuresOf returns those that a node supports, in the order of their names.
func featuresOf(versions *kmsg.ApiVersionsResponse) []feature {
	features := []feature{}
	for _, supported := range versions.SupportedFeatures {
		f := feature{Name: supported.Name, Min: supported.MinVersion, Max: supported.MaxVersion, Epoch: versions.FinalizedFeaturesEpoch}
		for _, finalized := range versions.FinalizedFeatures {
			if finalized.Name == f.Name {
				f.Finalized = finalized.MaxVersionLevel
			}
		}
		features = append(features, f)
	}
	slices.SortFunc(features, func(a, b feature) int { return cmp.Compare(a.Name, b.Name) })
	return features
}

func describeFeaturesCommand() *cobra.Command {
	var id int32
	command := connected(&cobra.Command{
		Use: "describe", Short: "Show each feature's level, and the levels supported", Example: "  klamm features describe",
	}, func(s *session, c *client.Client) error {
		if s.has("node-id") {
			if err := c.TurnTo(s.ctx, id); err != nil {
				return err
			}
		}
		features := featuresOf(c.Versions)
		if s.wantsJSON() {
			return s.printJSON(features)
		}
		for _, f := range features {
			epoch := "-"
			if f.Epoch >= 0 {
				epoch = strconv.FormatInt(f.Epoch, 10)
			}
			s.printf("Feature: %-40s  SupportedMinVersion: %-15s  SupportedMaxVersion: %-15s  FinalizedVersionLevel: %-15s  Epoch: %s\n",
				f.Name, f.levelName(f.Min), f.levelName(f.Max), f.levelName(f.Finalized), epoch)
		}
		return nil
	})
	command.Flags().Int32Var(&id, "node-id", 0, "the broker to ask, or with --bootstrap-controller the controller")
	jsonFlag(command.Flags())
	return command
}

// Kafka's upgrade types.
const (
	featureUpgrade = 1 + iota
	featureDowngrade
	featureUnsafeDowngrade
)

// featureChange is one of the commands upgrade, downgrade and disable.
type featureChange struct {
	verb     string
	features []string
}

func changeFeaturesCommand(verb, short, example string) *cobra.Command {
	change := &featureChange{verb: verb}
	command := connected(&cobra.Command{Use: verb, Short: short, Example: "  klamm features " + verb + example}, change.run)
	flags := command.Flags()
	flags.Bool("dry-run", false, "only check that it can be done")
	if verb == "disable" {
		flags.StringArrayVar(&change.features, "feature", nil, "a feature's `name`; may be repeated")
	} else {
		flags.StringArrayVar(&change.features, "feature", nil, "a feature, as `name=level`; may be repeated")
		flags.String("release-version", "", "on Apache Kafka: set all features as in this `release`, such as 4.1")
		flags.String("metadata", "", "on Apache Kafka: set metadata.version as in this `release`")
	}
	if verb != "upgrade" {
		flags.Bool("unsafe", false, "even if metadata may be lost")
	}
	return command
}

// levels returns those that the flags ask for.
func (f *featureChange) levels(s *session, supported []feature) (map[string]int16, error) {
	levels := map[string]int16{}
	_, err := s.atMostOne("release-version", "feature")
	byRelease, other := s.atMostOne("release-version", "metadata")
	if err := cmp.Or(err, other); err != nil {
		return nil, err
	}
	if byRelease != "" {
		if levels, err = releaseLevels(s.stringFlag(byRelease), supported); err != nil {
			return nil, fmt.Errorf("--%s %w", byRelease, err)
		}
		maps.DeleteFunc(levels, func(name string, level int16) bool {
			return byRelease == "metadata" && name != metadataVersion || f.verb == "upgrade" && level == 0
		})
	}
	for _, text := range f.features {
		name, level := text, int64(0)
		if f.verb != "disable" {
			var number string
			name, number, _ = strings.Cut(text, "=")
			if level, err = strconv.ParseInt(strings.TrimSpace(number), 10, 16); err != nil {
				return nil, fmt.Errorf("--feature %q must be name=level, with a number for the level", text)
			}
		}
		if _, ok := levels[strings.TrimSpace(name)]; ok {
			return nil, fmt.Errorf("the feature %q is given twice", name)
		}
		levels[strings.TrimSpace(name)] = int16(level)
	}
	if len(levels) > 0 {
		return levels, nil
	}
	if f.verb != "upgrade" {
		return nil, s.require("feature")
	}
	for _, one := range supported {
		if one.Finalized < one.Max {
			levels[one.Name] = one.Max
		}
	}
	return levels, nil
}

func (f *featureChange) run(s *session, c *client.Client) error {
	levels, err := f.levels(s, featuresOf(c.Versions))
	if err != nil {
		return err
	}
	if len(levels) == 0 {
		s.noticef("every feature is at the highest level that this node supports")
		return nil
	}
	if s.has("dry-run") && c.MaxVersion(kmsg.UpdateFeatures) < 1 {
		return errors.New("--dry-run cannot work here: this cluster would make the change")
	}
	kind := int8(featureDowngrade)
	if f.verb == "upgrade" {
		kind = featureUpgrade
	} else if s.has("unsafe") {
		kind = featureUnsafeDowngrade
	}
	req := &kmsg.UpdateFeaturesRequest{TimeoutMillis: 15_000, ValidateOnly: s.has("dry-run")}
	for _, name := range slices.Sorted(maps.Keys(levels)) {
		req.FeatureUpdates = append(req.FeatureUpdates, kmsg.UpdateFeaturesRequestFeatureUpdate{
			Feature: name, MaxVersionLevel: levels[name], UpgradeType: kind, AllowDowngrade: kind != featureUpgrade,
		})
	}
	resp, err := req.RequestWith(s.ctx, c)
	if err == nil {
		err = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("cannot %s: %w", f.verb, err)
	}
	var failures []error
	for _, result := range resp.Results { // an older Kafka may make only some of the changes
		if err := client.Refusal(result.ErrorCode, result.ErrorMessage); err != nil {
			failures = append(failures, fmt.Errorf("cannot %s %s: %w", f.verb, result.Feature, err))
			delete(levels, result.Feature)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(levels)) {
		tense, outcome := "was", fmt.Sprintf("%sd to %d", f.verb, levels[name])
		if req.ValidateOnly {
			tense = "can be"
		}
		if f.verb == "disable" {
			outcome = "disabled"
		}
		s.printf("%s %s %s.\n", name, tense, outcome)
	}
	return errors.Join(failures...)
}
