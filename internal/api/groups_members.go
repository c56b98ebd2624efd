package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
)

// JoinGroup waits until the group's next generation has formed.
func (g *Groups) JoinGroup(ctx context.Context, caller Caller, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	result, err := g.join(ctx, caller, req)
	if err != nil {
		result = group.JoinFailure(req.MemberID, err)
	}
	resp := req.ResponseKind().(*kmsg.JoinGroupResponse)
	resp.ErrorCode, resp.Generation = coordinatorErrorCode(result.Err), result.Generation
	resp.MemberID, resp.LeaderID, resp.SkipAssignment = result.MemberID, result.Leader, result.SkipAssignment
	if result.Err == nil {
		resp.ProtocolType, resp.Protocol = &result.ProtocolType, &result.Protocol
	}
	for _, m := range result.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.MemberID, InstanceID: m.InstanceID, ProtocolMetadata: m.Metadata,
		})
	}
	return resp
}

func (g *Groups) join(ctx context.Context, caller Caller, req *kmsg.JoinGroupRequest) (group.JoinResult, error) {
	if req.Group == "" {
		return group.JoinResult{}, kerr.InvalidGroupID
	}
	join := &group.JoinRequest{
		Group:             req.Group,
		Identity:          group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		ClientID:          caller.ClientID,
		ClientHost:        caller.javaHost(),
		SessionTimeout:    time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout:  time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
		ProtocolType:      req.ProtocolType,
		CanRetryWithID:    req.Version >= 4,
		CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 || join.RebalanceTimeout < 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, group.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	return coordinator.Await(ctx, g.runtime, g.partitionOf(req.Group),
		func(m *group.Machine, s *coordinator.Step, reply coordinator.Reply[group.JoinResult]) {
			m.Join(s, join, reply)
		})
}

// SyncGroup waits until the leader's assignment is stored.
func (g *Groups) SyncGroup(ctx context.Context, _ Caller, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	result, err := g.sync(ctx, req)
	if err == nil {
		err = result.Err
	}
	resp := req.ResponseKind().(*kmsg.SyncGroupResponse)
	resp.ErrorCode = coordinatorErrorCode(err)
	if err == nil {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &result.ProtocolType, &result.Protocol, result.Assignment
	}
	return resp
}

func (g *Groups) sync(ctx context.Context, req *kmsg.SyncGroupRequest) (group.SyncResult, error) {
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		return group.SyncResult{}, kerr.InconsistentGroupProtocol
	}
	if req.Group == "" {
		return group.SyncResult{}, kerr.InvalidGroupID
	}
	sync := &group.SyncRequest{
		Group:        req.Group,
		Identity:     group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Generation:   req.Generation,
		ProtocolType: req.ProtocolType,
		Protocol:     req.Protocol,
		Assignments:  make(map[string][]byte, len(req.GroupAssignment)),
	}
	for _, a := range req.GroupAssignment {
		sync.Assignments[a.MemberID] = a.MemberAssignment
	}
	return coordinator.Await(ctx, g.runtime, g.partitionOf(req.Group),
		func(m *group.Machine, s *coordinator.Step, reply coordinator.Reply[group.SyncResult]) {
			m.Sync(s, sync, reply)
		})
}

// Heartbeat keeps a member in its group.
func (g *Groups) Heartbeat(ctx context.Context, _ Caller, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	resp := req.ResponseKind().(*kmsg.HeartbeatResponse)
	if req.Group == "" {
		resp.ErrorCode = kerr.InvalidGroupID.Code
		return resp
	}
	_, err := callGroup(ctx, g, req.Group, func(m *group.Machine, s *coordinator.Step) (struct{}, error) {
		return struct{}{}, m.Heartbeat(s, req.Group, group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID}, req.Generation)
	})
	// Clients take that error as fatal here, and no session can end before the load does.
	if !errors.Is(err, kerr.CoordinatorLoadInProgress) {
		resp.ErrorCode = coordinatorErrorCode(err)
	}
	return resp
}

// LeaveGroup removes members from their group.
func (g *Groups) LeaveGroup(ctx context.Context, _ Caller, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	resp := req.ResponseKind().(*kmsg.LeaveGroupResponse)
	if req.Group == "" {
		resp.ErrorCode = kerr.InvalidGroupID.Code
		return resp
	}
	var leavers []group.Identity
	if req.Version < 3 {
		leavers = append(leavers, group.Identity{MemberID: req.MemberID})
	} else {
		for _, m := range req.Members {
			leavers = append(leavers, group.Identity{MemberID: m.MemberID, InstanceID: m.InstanceID})
		}
	}
	errs, err := callGroup(ctx, g, req.Group, func(m *group.Machine, s *coordinator.Step) ([]error, error) {
		return m.Leave(s, req.Group, leavers), nil
	})
	switch {
	case err != nil:
		resp.ErrorCode = coordinatorErrorCode(err)
	case req.Version < 3:
		resp.ErrorCode = coordinatorErrorCode(errs[0])
	default:
		for i, who := range leavers {
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
				MemberID: who.MemberID, InstanceID: who.InstanceID, ErrorCode: coordinatorErrorCode(errs[i]),
			})
		}
	}
	return resp
}
