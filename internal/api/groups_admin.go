package api

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/protocol"
)

// ListGroups returns the groups that this broker coordinates.
func (g *Groups) ListGroups(ctx context.Context, _ Caller, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	passes := func(filter []string, word string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool {
			return strings.EqualFold(strings.TrimSpace(wanted), word)
		})
	}
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	summaries, err := listAll(ctx, g.runtime, (*group.Machine).List)
	resp.ErrorCode = coordinatorErrorCode(err)
	for _, s := range summaries {
		if passes(req.StatesFilter, string(s.State)) && passes(req.TypesFilter, s.Type) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: s.ID, ProtocolType: s.ProtocolType, GroupState: string(s.State), GroupType: s.Type,
			})
		}
	}
	return resp
}

// DescribeGroups returns the state and the members of groups.
func (g *Groups) DescribeGroups(ctx context.Context, _ Caller, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	resp := req.ResponseKind().(*kmsg.DescribeGroupsResponse)
	for _, id := range req.Groups {
		d, err := callGroup(ctx, g, id, func(m *group.Machine, _ *coordinator.Step) (*group.Description, error) {
			return m.Describe(id), nil
		})
		answer := kmsg.NewDescribeGroupsResponseGroup()
		answer.Group, answer.ErrorCode = id, coordinatorErrorCode(err)
		switch {
		case err != nil:
		case d == nil:
			answer.State = "Dead"
			if req.Version >= 6 {
				err = protocol.Errorf(kerr.GroupIDNotFound, "Group %s not found.", id)
				answer.ErrorCode, answer.ErrorMessage = protocol.Code(err), protocol.Message(err)
			}
		default:
			answer.State, answer.ProtocolType, answer.Protocol = string(d.State), d.ProtocolType, d.Protocol
			for _, m := range d.Members {
				answer.Members = append(answer.Members, kmsg.DescribeGroupsResponseGroupMember{
					MemberID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
					ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
				})
			}
		}
		if err == nil && req.IncludeAuthorizedOperations {
			answer.AuthorizedOperations = groupOperations
		}
		resp.Groups = append(resp.Groups, answer)
	}
	return resp
}

// DeleteGroups removes empty groups with their offsets.
func (g *Groups) DeleteGroups(ctx context.Context, _ Caller, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	resp := req.ResponseKind().(*kmsg.DeleteGroupsResponse)
	seen := map[string]bool{}
	for _, id := range req.Groups {
		if seen[id] {
			continue
		}
		seen[id] = true
		_, err := callGroup(ctx, g, id, func(m *group.Machine, s *coordinator.Step) (struct{}, error) {
			return struct{}{}, m.Delete(s, id)
		})
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: coordinatorErrorCode(err)})
	}
	return resp
}
