package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

// Setting is one setting of a topic, a broker or another resource.
type Setting = kmsg.DescribeConfigsResponseResourceConfig

// Settings are those of one resource.
type Settings []Setting

// Value returns "" for a setting that is missing or secret.
func (settings Settings) Value(name string) string {
	for _, setting := range settings {
		if setting.Name == name && setting.Value != nil {
			return *setting.Value
		}
	}
	return ""
}

// Int returns 0 for a setting that is no number.
func (settings Settings) Int(name string) int {
	n, _ := strconv.Atoi(settings.Value(name))
	return n
}

// DescribeSettings returns each named resource's settings, sorted by name, with their synonyms.
func DescribeSettings(ctx context.Context, c *client.Client, kind kmsg.ConfigResourceType, names ...string) (map[string]Settings, error) {
	return describeSettings(ctx, c, &kmsg.DescribeConfigsRequest{IncludeSynonyms: true}, kind, names)
}

// ExplainSettings returns one resource's settings, sorted by name, with what each means.
func ExplainSettings(ctx context.Context, c *client.Client, kind kmsg.ConfigResourceType, name string) (Settings, error) {
	settings, err := describeSettings(ctx, c, &kmsg.DescribeConfigsRequest{IncludeDocumentation: true}, kind, []string{name})
	return settings[name], err
}

func describeSettings(ctx context.Context, c *client.Client, req *kmsg.DescribeConfigsRequest, kind kmsg.ConfigResourceType, names []string) (map[string]Settings, error) {
	settings := map[string]Settings{}
	if len(names) == 0 {
		return settings, nil
	}
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name})
	}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Resources {
		if err := client.Refusal(r.ErrorCode, r.ErrorMessage); err != nil {
			return nil, fmt.Errorf("the settings of %q: %w", r.ResourceName, err)
		}
		slices.SortFunc(r.Configs, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
		settings[r.ResourceName] = r.Configs
	}
	return settings, nil
}

// AlterSettings sets some settings of a resource and removes others, all or none.
func AlterSettings(ctx context.Context, c *client.Client, kind kmsg.ConfigResourceType, name string, set map[string]string, remove []string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for key, value := range set {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value})
	}
	for _, key := range remove {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	for _, r := range resp.Resources {
		if err := client.Refusal(r.ErrorCode, r.ErrorMessage); err != nil {
			return err
		}
	}
	return nil
}

// MaxBatchBytes returns a topic's max.message.bytes, or 0 if the cluster does not tell.
func MaxBatchBytes(ctx context.Context, c *client.Client, topic string) (int32, error) {
	settings, err := DescribeSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topic)
	return int32(settings[topic].Int("max.message.bytes")), err
}
