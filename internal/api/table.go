package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/upkeep"
	"github.com/klamm-io/klamm/internal/wire"
)

// Role is the kind of listener that a request comes in on.
type Role int8

// A node has one of the roles, or both.
const (
	BrokerRole Role = iota
	ControllerRole
)

func (r Role) String() string { return [...]string{"broker", "controller"}[r] }

// The frame limits. Decoding can take 32 times a frame's size, so each request gets the least that real use needs.
const (
	smallFrame = 64 << 10 // a few names
	largeFrame = 16 << 20 // a few hundred thousand partitions, or a large group's assignment
)

// endpoint is one request that is served.
type endpoint struct {
	key                    kmsg.Key
	minVersion, maxVersion int16
	maxFrameBytes          int
	serve                  handler
}

type handler func(c *conn, call *wire.Call) error

// brokerEndpoints are served on the listeners for clients, which the other brokers use too.
var brokerEndpoints = []endpoint{
	{kmsg.Produce, 0, 13, 0, (*conn).serveProduce}, // its limit is socket.request.max.bytes
	{kmsg.Fetch, 0, 18, largeFrame, (*conn).serveFetch},
	{kmsg.ListOffsets, 0, 11, largeFrame, decoded((*conn).listOffsets)},
	{kmsg.Metadata, 0, 13, largeFrame, decoded((*conn).metadata)},
	{kmsg.OffsetCommit, 0, 10, largeFrame, toGroups((*Groups).OffsetCommit)},
	{kmsg.OffsetFetch, 0, 10, largeFrame, toGroups((*Groups).OffsetFetch)},
	{kmsg.FindCoordinator, 0, 6, largeFrame, decoded((*conn).findCoordinator)},
	{kmsg.JoinGroup, 0, 9, largeFrame, toGroups((*Groups).JoinGroup)},
	{kmsg.Heartbeat, 0, 4, smallFrame, toGroups((*Groups).Heartbeat)},
	{kmsg.LeaveGroup, 0, 5, largeFrame, toGroups((*Groups).LeaveGroup)},
	{kmsg.SyncGroup, 0, 5, largeFrame, toGroups((*Groups).SyncGroup)},
	{kmsg.DescribeGroups, 0, 6, largeFrame, toGroups((*Groups).DescribeGroups)},
	{kmsg.ListGroups, 0, 5, smallFrame, toGroups((*Groups).ListGroups)},
	{kmsg.ApiVersions, 0, 5, smallFrame, decoded((*conn).apiVersions)},
	{kmsg.CreateTopics, 0, 7, largeFrame, decoded((*conn).createTopics)},
	{kmsg.DeleteTopics, 0, 6, largeFrame, decoded((*conn).deleteTopics)},
	{kmsg.DeleteRecords, 0, 2, largeFrame, decoded((*conn).deleteRecords)},
	{kmsg.InitProducerID, 0, 5, smallFrame, decoded((*conn).initProducerID)},
	{kmsg.OffsetForLeaderEpoch, 0, 4, largeFrame, decoded((*conn).offsetForLeaderEpoch)},
	{kmsg.AddPartitionsToTxn, 0, 5, largeFrame, decoded((*conn).addPartitionsToTxn)},
	{kmsg.AddOffsetsToTxn, 0, 4, smallFrame, decoded((*conn).addOffsetsToTxn)},
	{kmsg.EndTxn, 0, 5, smallFrame, decoded((*conn).endTxn)},
	{kmsg.WriteTxnMarkers, 0, 2, largeFrame, decoded((*conn).writeTxnMarkers)},
	{kmsg.TxnOffsetCommit, 0, 6, largeFrame, decoded((*conn).txnOffsetCommit)},
	{kmsg.DescribeACLs, 0, 3, smallFrame, decoded((*conn).describeACLs)},
	{kmsg.CreateACLs, 0, 3, largeFrame, decoded((*conn).createACLs)},
	{kmsg.DeleteACLs, 0, 3, largeFrame, decoded((*conn).deleteACLs)},
	{kmsg.DescribeConfigs, 0, 4, largeFrame, decoded((*conn).describeConfigs)},
	{kmsg.AlterConfigs, 0, 2, largeFrame, forwarded},
	{kmsg.AlterReplicaLogDirs, 0, 2, largeFrame, decoded((*conn).alterReplicaLogDirs)},
	{kmsg.DescribeLogDirs, 0, 5, largeFrame, decoded((*conn).describeLogDirs)},
	{kmsg.CreatePartitions, 0, 3, largeFrame, forwarded},
	{kmsg.DeleteGroups, 0, 3, largeFrame, toGroups((*Groups).DeleteGroups)},
	{kmsg.ElectLeaders, 0, 2, largeFrame, forwarded},
	{kmsg.IncrementalAlterConfigs, 0, 1, largeFrame, forwarded},
	{kmsg.AlterPartitionAssignments, 0, 1, largeFrame, forwarded},
	{kmsg.ListPartitionReassignments, 0, 0, largeFrame, forwarded},
	{kmsg.OffsetDelete, 0, 0, largeFrame, toGroups((*Groups).OffsetDelete)},
	{kmsg.DescribeQuorum, 0, 2, smallFrame, forwarded},
	{kmsg.UpdateFeatures, 0, 2, smallFrame, forwarded},
	{kmsg.DescribeCluster, 0, 2, smallFrame, decoded((*conn).describeCluster)},
	{kmsg.DescribeProducers, 0, 0, largeFrame, decoded((*conn).describeProducers)},
	{kmsg.UnregisterBroker, 0, 0, smallFrame, forwarded},
	{kmsg.DescribeTransactions, 0, 0, largeFrame, decoded((*conn).describeTransactions)},
	{kmsg.ListTransactions, 0, 2, smallFrame, decoded((*conn).listTransactions)},
	{kmsg.ConsumerGroupHeartbeat, 0, 1, largeFrame, toGroups((*Groups).ConsumerGroupHeartbeat)},
	{kmsg.ConsumerGroupDescribe, 0, 1, largeFrame, toGroups((*Groups).ConsumerGroupDescribe)},
	{kmsg.ListConfigResources, 0, 1, smallFrame, decoded((*conn).listConfigResources)},
	{kmsg.DescribeTopicPartitions, 0, 0, largeFrame, decoded((*conn).describeTopicPartitions)},
	{kmsg.AddRaftVoter, 0, 1, smallFrame, forwarded},
	{kmsg.RemoveRaftVoter, 0, 0, smallFrame, forwarded},
	{kmsg.UnregisterController, 0, 0, smallFrame, forwarded},
	{upkeep.CleanedKey, 0, 0, smallFrame, decoded((*conn).cleanedOffset)},
	{kmsg.Key(cluster.BackupKey), 0, 0, smallFrame, forwarded},
	{ownersKey, 0, 0, largeFrame, (*conn).serveOwners},
}

// controllerEndpoints are served on the controller's listener, with the private requests of package cluster.
var controllerEndpoints = []endpoint{
	{kmsg.Metadata, 0, 13, largeFrame, decoded((*conn).pointToBrokers)},
	{kmsg.ApiVersions, 0, 5, smallFrame, decoded((*conn).apiVersions)},
	{kmsg.CreateTopics, 0, 7, largeFrame, ifActive},
	{kmsg.DeleteTopics, 0, 6, largeFrame, ifActive},
	{kmsg.DescribeACLs, 0, 3, smallFrame, decoded((*conn).describeACLs)},
	{kmsg.CreateACLs, 0, 3, largeFrame, decoded((*conn).createACLs)},
	{kmsg.DeleteACLs, 0, 3, largeFrame, decoded((*conn).deleteACLs)},
	{kmsg.DescribeConfigs, 0, 4, largeFrame, decoded((*conn).describeConfigs)},
	{kmsg.AlterConfigs, 0, 2, largeFrame, ifActive},
	{kmsg.CreatePartitions, 0, 3, largeFrame, ifActive},
	{kmsg.ElectLeaders, 0, 2, largeFrame, ifActive},
	{kmsg.IncrementalAlterConfigs, 0, 1, largeFrame, ifActive},
	{kmsg.AlterPartitionAssignments, 0, 1, largeFrame, ifActive},
	{kmsg.ListPartitionReassignments, 0, 0, largeFrame, ifActive},
	{kmsg.DescribeQuorum, 0, 2, smallFrame, ifActive},
	{kmsg.AlterPartition, 3, 3, largeFrame, toController},
	{kmsg.UpdateFeatures, 0, 2, smallFrame, ifActive},
	{kmsg.DescribeCluster, 0, 2, smallFrame, decoded((*conn).describeControllers)},
	{kmsg.UnregisterBroker, 0, 0, smallFrame, ifActive},
	{kmsg.ListConfigResources, 0, 1, smallFrame, decoded((*conn).listConfigResources)},
	{kmsg.AddRaftVoter, 0, 1, smallFrame, ifActive},
	{kmsg.RemoveRaftVoter, 0, 0, smallFrame, ifActive},
	{kmsg.UnregisterController, 0, 0, smallFrame, ifActive},
}

func endpoints(role Role) []endpoint {
	if role == BrokerRole {
		return brokerEndpoints
	}
	all := append([]endpoint(nil), controllerEndpoints...)
	for _, private := range cluster.PrivateAPIs {
		all = append(all, endpoint{kmsg.Key(private.Key), 0, private.MaxVersion, private.MaxFrameBytes, toController})
	}
	return all
}

func (e *endpoint) name() string {
	for _, private := range cluster.PrivateAPIs {
		if private.Key == e.key.Int16() {
			return private.Name
		}
	}
	if e.key == ownersKey {
		return ownersName
	}
	if e.key == upkeep.CleanedKey {
		return "KlammCleaned"
	}
	return e.key.Name()
}

// decoded adapts a method that answers one kind of request.
func decoded[Request kmsg.Request, Response kmsg.Response](answer func(*conn, Request) Response) handler {
	return func(c *conn, call *wire.Call) error {
		req, err := call.Decode()
		if err != nil {
			return err
		}
		resp := answer(c, req.(Request))
		resp.SetVersion(call.Version)
		return call.Reply(resp)
	}
}

func toGroups[Request kmsg.Request, Response kmsg.Response](answer func(*Groups, context.Context, Caller, Request) Response) handler {
	return decoded(func(c *conn, req Request) Response {
		return answer(c.Groups, c.Context(), Caller{ClientID: c.clientID, Host: c.host}, req)
	})
}

func toController(c *conn, call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	resp, err := c.Controller.Serve(c.Conn, req)
	if err != nil {
		return err
	}
	return call.Reply(resp)
}

var forwarded = decoded((*conn).forward)
