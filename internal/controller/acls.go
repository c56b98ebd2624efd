package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// maxACLChanges bounds the ACLs that one request creates or deletes, and the filters that it has.
const maxACLChanges = 10000

var errTooManyACLs = protocol.Errorf(kerr.PolicyViolation, "One request may create or delete at most %d ACLs.", maxACLChanges)

// CreateACLs stores each ACL of the request that is valid. To create one again is no error.
func (c *Controller) CreateACLs(image *metadata.Image, req *kmsg.CreateACLsRequest) (Decision, *kmsg.CreateACLsResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.CreateACLsResponse)
	for _, creation := range req.Creations {
		acl := auth.Created(creation)
		err := auth.CheckACL(acl)
		if len(req.Creations) > maxACLChanges {
			err = errTooManyACLs
		}
		if err == nil && !x.HasACL(acl) {
			x.emit(metadata.Record{ACL: &acl})
		}
		var result kmsg.CreateACLsResponseResult
		result.ErrorCode, result.ErrorMessage = outcome(err)
		resp.Results = append(resp.Results, result)
	}
	return x.decide(), resp
}

// DeleteACLs removes what each filter selects. An ACL is reported under every filter that selects it.
func (c *Controller) DeleteACLs(image *metadata.Image, req *kmsg.DeleteACLsRequest) (Decision, *kmsg.DeleteACLsResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.DeleteACLsResponse)
	room := maxACLChanges
	for _, filter := range req.Filters {
		var result kmsg.DeleteACLsResponseResult
		selected, err := []metadata.ACL(nil), errTooManyACLs
		if len(req.Filters) <= maxACLChanges {
			selected, err = selectUpTo(image, filter, room)
		}
		room -= len(selected)
		for _, acl := range selected {
			if x.HasACL(acl) {
				x.emit(metadata.Record{RemoveACL: &acl})
			}
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: acl.Pattern.Resource, ResourceName: acl.Pattern.Name, ResourcePatternType: acl.Pattern.Type,
				Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
			})
		}
		result.ErrorCode, result.ErrorMessage = outcome(err)
		resp.Results = append(resp.Results, result)
	}
	return x.decide(), resp
}

func selectUpTo(image *metadata.Image, filter auth.Filter, limit int) (selected []metadata.ACL, err error) {
	if err := auth.CheckFilter(filter); err != nil {
		return nil, err
	}
	for acl := range auth.Select(image, filter) {
		if selected = append(selected, acl); len(selected) > limit {
			return nil, errTooManyACLs
		}
	}
	return selected, nil
}
