package api

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
)

// audit logs what an admin request has changed, and for whom. It names settings and users, never their values. Where
// nobody is told apart, it logs nothing.
func (c *conn) audit(req kmsg.Request, resp kmsg.Response) {
	if c.Authorizer == nil && c.caller.Principal == auth.Anonymous {
		return
	}
	log := func(message string, args ...any) {
		name := c.route.name()
		if req.Key() != c.route.key.Int16() { // a topic made on first use
			name = kmsg.NameForKey(req.Key())
		}
		c.Logger.Info(message, append([]any{"principal", c.caller.Principal, "host", c.caller.Host, "request", name}, args...)...)
	}
	changed := func(code int16, format string, args ...any) {
		if code == 0 {
			log("changed", "subject", fmt.Sprintf(format, args...))
		}
	}
	if needs := c.route.access.cluster; !auditEach(req, resp, changed) && (needs == opAlter || needs == opAlterConfigs) {
		log("asked for a change of the cluster")
	}
}

// auditEach tells of each item that a request was to change, with its outcome. It reports whether it knows the request.
func auditEach(req kmsg.Request, resp kmsg.Response, changed func(code int16, format string, args ...any)) bool {
	if isValidationOnly(req) {
		return true
	}
	switch resp := resp.(type) {
	case *kmsg.CreateTopicsResponse:
		for _, t := range resp.Topics {
			changed(t.ErrorCode, "topic %s", t.Topic)
		}
	case *kmsg.DeleteTopicsResponse:
		for _, t := range resp.Topics {
			if t.Topic != nil {
				changed(t.ErrorCode, "topic %s", *t.Topic)
			}
		}
	case *kmsg.CreatePartitionsResponse:
		for _, t := range resp.Topics {
			changed(t.ErrorCode, "topic %s", t.Topic)
		}
	case *kmsg.DeleteRecordsResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				changed(p.ErrorCode, "partition %s-%d, below offset %d", t.Topic, p.Partition, p.LowWatermark)
			}
		}
	case *kmsg.AlterConfigsResponse:
		for _, r := range resp.Resources {
			changed(r.ErrorCode, "all settings of %s %s", r.ResourceType, r.ResourceName)
		}
	case *kmsg.IncrementalAlterConfigsResponse:
		// The controller answers in order, and the guard's refusals follow.
		for i, asked := range req.(*kmsg.IncrementalAlterConfigsRequest).Resources {
			names := each(asked.Configs, func(c kmsg.IncrementalAlterConfigsRequestResourceConfig) string { return c.Name })
			if r := resp.Resources[i]; r.ResourceType != asked.ResourceType || r.ResourceName != asked.ResourceName {
				changed(r.ErrorCode, "settings of %s %s", r.ResourceType, r.ResourceName)
			} else {
				changed(r.ErrorCode, "%s of %s %s", strings.Join(names, ", "), r.ResourceType, r.ResourceName)
			}
		}
	case *kmsg.DeleteGroupsResponse:
		for _, g := range resp.Groups {
			changed(g.ErrorCode, "group %s", g.Group)
		}
	case *kmsg.OffsetDeleteResponse:
		for _, t := range resp.Topics {
			if slices.ContainsFunc(t.Partitions, func(p kmsg.OffsetDeleteResponseTopicPartition) bool { return p.ErrorCode == 0 }) {
				changed(0, "offsets of group %s in %s", req.(*kmsg.OffsetDeleteRequest).Group, t.Topic)
			}
		}
	case *kmsg.CreateACLsResponse:
		for i, creation := range req.(*kmsg.CreateACLsRequest).Creations {
			changed(resp.Results[i].ErrorCode, "%s", auth.DescribeACL(auth.Created(creation)))
		}
	case *kmsg.DeleteACLsResponse:
		for _, result := range resp.Results {
			for _, m := range result.MatchingACLs {
				changed(m.ErrorCode, "%s", auth.DescribeACL(metadata.ACL{
					Pattern:   metadata.Pattern{Resource: m.ResourceType, Type: m.ResourcePatternType, Name: m.ResourceName},
					Principal: m.Principal, Host: m.Host, Operation: m.Operation, Permission: m.PermissionType,
				}))
			}
		}
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		for _, result := range resp.Results {
			changed(result.ErrorCode, "user %s", result.User)
		}
	case *kmsg.AlterClientQuotasResponse:
		for _, entry := range resp.Entries {
			changed(entry.ErrorCode, "quotas of %s", strings.Join(each(entry.Entity, describeQuotaPart), ", "))
		}
	default:
		return false
	}
	return true
}

func isValidationOnly(req kmsg.Request) bool {
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return req.ValidateOnly
	case *kmsg.CreatePartitionsRequest:
		return req.ValidateOnly
	case *kmsg.AlterConfigsRequest:
		return req.ValidateOnly
	case *kmsg.IncrementalAlterConfigsRequest:
		return req.ValidateOnly
	case *kmsg.AlterClientQuotasRequest:
		return req.ValidateOnly
	}
	return false
}

func describeQuotaPart(part kmsg.AlterClientQuotasResponseEntryEntity) string {
	if part.Name == nil {
		return "the default " + part.Type
	}
	return part.Type + " " + *part.Name
}
