package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
)

// EveryACL is the filter that selects all.
var EveryACL = auth.Filter{
	ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
	Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
}

// FilterOf returns the filter that selects one ACL.
func FilterOf(acl metadata.ACL) auth.Filter {
	return auth.Filter{
		ResourceType: acl.Pattern.Resource, ResourcePatternType: acl.Pattern.Type, ResourceName: &acl.Pattern.Name,
		Principal: &acl.Principal, Host: &acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
	}
}

// SortACLs orders ACLs by pattern and principal, and drops the repeats.
func SortACLs(acls []metadata.ACL) []metadata.ACL {
	slices.SortFunc(acls, metadata.CompareACLs)
	return slices.Compact(acls)
}

func aclRefusal(code int16, message *string) error {
	err := client.Refusal(code, message)
	if errors.Is(err, kerr.SecurityDisabled) {
		return fmt.Errorf("%w; set authorizer.class.name on the nodes", err)
	}
	return err
}

// ListACLs returns, in order, the ACLs that any of the filters selects.
func ListACLs(ctx context.Context, c *client.Client, filters ...auth.Filter) (acls []metadata.ACL, err error) {
	for _, f := range filters {
		resp, err := (&kmsg.DescribeACLsRequest{
			ResourceType: f.ResourceType, ResourcePatternType: f.ResourcePatternType, ResourceName: f.ResourceName,
			Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
		}).RequestWith(ctx, c)
		if err == nil {
			err = aclRefusal(resp.ErrorCode, resp.ErrorMessage)
		}
		if err != nil {
			return nil, err
		}
		for _, r := range resp.Resources {
			pattern := metadata.Pattern{Resource: r.ResourceType, Type: r.ResourcePatternType, Name: r.ResourceName}
			for _, entry := range r.ACLs {
				acls = append(acls, metadata.ACL{Pattern: pattern, Principal: entry.Principal, Host: entry.Host, Operation: entry.Operation, Permission: entry.PermissionType})
			}
		}
	}
	return SortACLs(acls), nil
}

// CreateACLs adds ACLs, and returns the first refusal.
func CreateACLs(ctx context.Context, c *client.Client, acls []metadata.ACL) error {
	if len(acls) == 0 {
		return nil
	}
	req := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: acl.Pattern.Resource, ResourcePatternType: acl.Pattern.Type, ResourceName: acl.Pattern.Name,
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	for _, result := range resp.Results {
		if err := aclRefusal(result.ErrorCode, result.ErrorMessage); err != nil {
			return err
		}
	}
	return nil
}

// DeleteACLs removes what the filters select, and returns how many ACLs that was.
func DeleteACLs(ctx context.Context, c *client.Client, filters []auth.Filter) (removed int, err error) {
	resp, err := (&kmsg.DeleteACLsRequest{Filters: filters}).RequestWith(ctx, c)
	if err != nil {
		return 0, err
	}
	for _, result := range resp.Results {
		if err := aclRefusal(result.ErrorCode, result.ErrorMessage); err != nil {
			return removed, err
		}
		for _, match := range result.MatchingACLs {
			if err := aclRefusal(match.ErrorCode, match.ErrorMessage); err != nil {
				return removed, err
			}
			removed++
		}
	}
	return removed, nil
}
