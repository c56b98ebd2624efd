package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
)

// judgeSettings returns the refusal, if any, of an operation on a resource's settings.
func (c *conn) judgeSettings(operation kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) error {
	resource, refusal := theCluster, errClusterDenied
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		resource, refusal = aTopic, errTopicDenied
	case kmsg.ConfigResourceTypeGroupConfig:
		resource, refusal = aGroup, errGroupDenied
	default:
		name = auth.ClusterName
	}
	if c.may(operation, resource, name) {
		return nil
	}
	return refusal
}

func guardDescribeConfigs(c *conn, req *kmsg.DescribeConfigsRequest, answer func() *kmsg.DescribeConfigsResponse) *kmsg.DescribeConfigsResponse {
	var refused []kmsg.DescribeConfigsResponseResource
	withhold(&req.Resources, func(r kmsg.DescribeConfigsRequestResource) bool {
		err := c.judgeSettings(opDescribeConfigs, r.ResourceType, r.ResourceName)
		if err != nil {
			refused = append(refused, kmsg.DescribeConfigsResponseResource{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			})
		}
		return err == nil
	})
	resp := answer()
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

// mayAlterSettings adds to refused if the caller may not.
func (c *conn) mayAlterSettings(kind kmsg.ConfigResourceType, name string, refused *[]kmsg.AlterConfigsResponseResource) bool {
	err := c.judgeSettings(opAlterConfigs, kind, name)
	if err != nil {
		*refused = append(*refused,
			kmsg.AlterConfigsResponseResource{ResourceType: kind, ResourceName: name, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return err == nil
}

func guardAlterConfigs(c *conn, req *kmsg.AlterConfigsRequest, answer func() *kmsg.AlterConfigsResponse) *kmsg.AlterConfigsResponse {
	var refused []kmsg.AlterConfigsResponseResource
	withhold(&req.Resources, func(r kmsg.AlterConfigsRequestResource) bool {
		return c.mayAlterSettings(r.ResourceType, r.ResourceName, &refused)
	})
	resp := answer()
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

func guardIncrementalConfigs(c *conn, req *kmsg.IncrementalAlterConfigsRequest, answer func() *kmsg.IncrementalAlterConfigsResponse) *kmsg.IncrementalAlterConfigsResponse {
	var refused []kmsg.AlterConfigsResponseResource
	withhold(&req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) bool {
		return c.mayAlterSettings(r.ResourceType, r.ResourceName, &refused)
	})
	resp := answer()
	for _, r := range refused {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(r))
	}
	return resp
}
