package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
)

// accessToCopy returns all the ACLs and quotas that a topic link is to keep here, or nil if they are in place.
func (r *run) accessToCopy(ctx context.Context, image *metadata.Image, link *metadata.Link, matches func(string) bool) (*[]metadata.Record, error) {
	wanted, err := r.sourceACLs(ctx, link, matches)
	if err != nil {
		return nil, fmt.Errorf("reading the source's ACLs: %w", err)
	}
	quotas, err := r.sourceQuotas(ctx, image, link)
	if err != nil {
		return nil, fmt.Errorf("reading the source's quotas: %w", err)
	}
	if wanted = append(wanted, quotas...); len(metadata.Without(wanted, image.Shared()))+len(metadata.Without(link.Copied, wanted)) == 0 {
		return nil, nil
	}
	return &wanted, nil
}

// sourceACLs leaves out those on the cluster, which would make the source's operators this cluster's too.
func (r *run) sourceACLs(ctx context.Context, link *metadata.Link, matches func(string) bool) ([]metadata.Record, error) {
	resp, err := askAny[*kmsg.DescribeACLsResponse](ctx, r.source, &kmsg.DescribeACLsRequest{
		Version: 1, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	if err != nil {
		return nil, err
	}
	if err := client.Refusal(resp.ErrorCode, resp.ErrorMessage); err != nil && !errors.Is(err, kerr.SecurityDisabled) {
		return nil, err
	}
	records := []metadata.Record{}
	for _, resource := range resp.Resources {
		pattern := metadata.Pattern{Resource: resource.ResourceType, Type: resource.ResourcePatternType, Name: resource.ResourceName}
		isLiteral := pattern.Type == kmsg.ACLResourcePatternTypeLiteral
		switch {
		case pattern.Resource == kmsg.ACLResourceTypeGroup || pattern.Resource == kmsg.ACLResourceTypeTransactionalId:
		case pattern.Resource != kmsg.ACLResourceTypeTopic || isLiteral && pattern.Name != metadata.Wildcard && !matches(pattern.Name):
			continue
		case !isLiteral || pattern.Name != metadata.Wildcard:
			pattern.Name = link.Prefix + pattern.Name
		case link.Prefix != "":
			pattern.Type, pattern.Name = kmsg.ACLResourcePatternTypePrefixed, link.Prefix
		}
		for _, acl := range resource.ACLs {
			records = append(records, metadata.Record{ACL: &metadata.ACL{
				Pattern: pattern, Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, Permission: acl.PermissionType,
			}})
		}
	}
	return records, nil
}

// sourceQuotas leaves out the entities that have a quota of this cluster's own.
func (r *run) sourceQuotas(ctx context.Context, image *metadata.Image, link *metadata.Link) (records []metadata.Record, err error) {
	resp, err := askAny[*kmsg.DescribeClientQuotasResponse](ctx, r.source, &kmsg.DescribeClientQuotasRequest{})
	if err != nil {
		return nil, err
	}
	isCopied := map[metadata.QuotaEntity]bool{}
	for _, r := range link.Copied {
		if r.Quota != nil {
			isCopied[r.Quota.Entity] = true
		}
	}
	for _, entry := range resp.Entries {
		var parts []kmsg.AlterClientQuotasRequestEntryEntity
		for _, part := range entry.Entity {
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity(part))
		}
		quota := &metadata.Quota{Values: map[string]float64{}}
		if quota.Entity, err = controller.ReadQuotaEntity(parts); err != nil {
			return nil, err
		}
		for _, v := range entry.Values {
			if v.Value > 0 {
				quota.Values[v.Key] = v.Value
			}
		}
		if len(quota.Values) > 0 && (isCopied[quota.Entity] || image.Quota(quota.Entity) == nil) {
			records = append(records, metadata.Record{Quota: quota})
		}
	}
	return records, client.Refusal(resp.ErrorCode, resp.ErrorMessage)
}
