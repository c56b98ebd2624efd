package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/monitor"
	"github.com/klamm-io/klamm/internal/upkeep"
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
	access                 access
	serve                  handler
}

// brokerEndpoints are served on the listeners for clients, which the other brokers use too.
var brokerEndpoints = []endpoint{
	{kmsg.Produce, 0, 13, 0, inHandler, (*conn).serveProduce}, // its limit is socket.request.max.bytes
	{kmsg.Fetch, 0, 18, largeFrame, inHandler, (*conn).serveFetch},
	{kmsg.ListOffsets, 0, 11, largeFrame, by(guardListOffsets), decoded((*conn).listOffsets)},
	{kmsg.Metadata, 0, 13, largeFrame, inHandler, decoded((*conn).metadata)},
	{kmsg.OffsetCommit, 0, 10, largeFrame, by(guardOffsetCommit), toGroups((*Groups).OffsetCommit)},
	{kmsg.OffsetFetch, 0, 10, largeFrame, by(guardOffsetFetch), toGroups((*Groups).OffsetFetch)},
	{kmsg.FindCoordinator, 0, 6, largeFrame, by(guardFindCoordinator), decoded((*conn).findCoordinator)},
	{kmsg.JoinGroup, 0, 9, largeFrame, by(guardJoin), toGroups((*Groups).JoinGroup)},
	{kmsg.Heartbeat, 0, 4, smallFrame, by(guardHeartbeat), toGroups((*Groups).Heartbeat)},
	{kmsg.LeaveGroup, 0, 5, largeFrame, by(guardLeave), toGroups((*Groups).LeaveGroup)},
	{kmsg.SyncGroup, 0, 5, largeFrame, by(guardSync), toGroups((*Groups).SyncGroup)},
	{kmsg.DescribeGroups, 0, 6, largeFrame, by(guardDescribeGroups), toGroups((*Groups).DescribeGroups)},
	{kmsg.ListGroups, 0, 5, smallFrame, by(guardListGroups), toGroups((*Groups).ListGroups)},
	{kmsg.SASLHandshake, 0, 1, smallFrame, anyone, (*conn).serveHandshake},
	{kmsg.ApiVersions, 0, 5, smallFrame, anyone, decoded((*conn).apiVersions)},
	{kmsg.CreateTopics, 0, 7, largeFrame, by(guardCreateTopics), decoded((*conn).createTopics)},
	{kmsg.DeleteTopics, 0, 6, largeFrame, by(guardDeleteTopics), decoded((*conn).deleteTopics)},
	{kmsg.DeleteRecords, 0, 2, largeFrame, by(guardDeleteRecords), decoded((*conn).deleteRecords)},
	{kmsg.InitProducerID, 0, 5, smallFrame, by(guardInitProducer), decoded((*conn).initProducerID)},
	{kmsg.OffsetForLeaderEpoch, 0, 4, largeFrame, by(guardEpochs), decoded((*conn).offsetForLeaderEpoch)},
	{kmsg.AddPartitionsToTxn, 0, 5, largeFrame, by(guardAddPartitions), decoded((*conn).addPartitionsToTxn)},
	{kmsg.AddOffsetsToTxn, 0, 4, smallFrame, by(guardAddOffsets), decoded((*conn).addOffsetsToTxn)},
	{kmsg.EndTxn, 0, 5, smallFrame, by(guardEndTxn), decoded((*conn).endTxn)},
	{kmsg.WriteTxnMarkers, 0, 2, largeFrame, by(guardMarkers), decoded((*conn).writeTxnMarkers)},
	{kmsg.TxnOffsetCommit, 0, 6, largeFrame, by(guardTxnOffsetCommit), decoded((*conn).txnOffsetCommit)},
	{kmsg.DescribeACLs, 0, 3, smallFrame, onCluster(opDescribe), ifAuthorizing(decoded((*conn).describeACLs))},
	{kmsg.CreateACLs, 0, 3, largeFrame, onCluster(opAlter), ifAuthorizing(forwarded)},
	{kmsg.DeleteACLs, 0, 3, largeFrame, onCluster(opAlter), ifAuthorizing(forwarded)},
	{kmsg.DescribeConfigs, 0, 4, largeFrame, by(guardDescribeConfigs), decoded((*conn).describeConfigs)},
	{kmsg.AlterConfigs, 0, 2, largeFrame, by(guardAlterConfigs), decoded((*conn).alterConfigs)},
	{kmsg.AlterReplicaLogDirs, 0, 2, largeFrame, onCluster(opAlter), decoded((*conn).alterReplicaLogDirs)},
	{kmsg.DescribeLogDirs, 0, 5, largeFrame, onCluster(opDescribe), decoded((*conn).describeLogDirs)},
	{kmsg.SASLAuthenticate, 0, 2, largeFrame, anyone, (*conn).serveAuthenticate}, // and sasl.server.max.receive.size
	{kmsg.CreatePartitions, 0, 3, largeFrame, by(guardCreatePartitions), forwarded},
	{kmsg.DeleteGroups, 0, 3, largeFrame, by(guardDeleteGroups), toGroups((*Groups).DeleteGroups)},
	{kmsg.ElectLeaders, 0, 2, largeFrame, onCluster(opAlter), forwarded},
	{kmsg.IncrementalAlterConfigs, 0, 1, largeFrame, by(guardIncrementalConfigs), decoded((*conn).incrementalAlterConfigs)},
	{kmsg.AlterPartitionAssignments, 0, 1, largeFrame, onCluster(opAlter), forwarded},
	{kmsg.ListPartitionReassignments, 0, 0, largeFrame, onCluster(opDescribe), forwarded},
	{kmsg.OffsetDelete, 0, 0, largeFrame, by(guardOffsetDelete), toGroups((*Groups).OffsetDelete)},
	{kmsg.DescribeClientQuotas, 0, 1, smallFrame, onCluster(opDescribeConfigs), decoded((*conn).describeQuotas)},
	{kmsg.AlterClientQuotas, 0, 1, largeFrame, onCluster(opAlterConfigs), forwarded},
	{kmsg.DescribeUserSCRAMCredentials, 0, 0, largeFrame, onCluster(opDescribe), decoded((*conn).describeUsers)},
	{kmsg.AlterUserSCRAMCredentials, 0, 0, largeFrame, onCluster(opAlter), forwarded},
	{kmsg.DescribeQuorum, 0, 2, smallFrame, onCluster(opDescribe), forwarded},
	{kmsg.UpdateFeatures, 0, 2, smallFrame, onCluster(opAlter), forwarded},
	{kmsg.DescribeCluster, 0, 2, smallFrame, anyUser, decoded((*conn).describeCluster)},
	{kmsg.DescribeProducers, 0, 0, largeFrame, by(guardDescribeProducers), decoded((*conn).describeProducers)},
	{kmsg.UnregisterBroker, 0, 0, smallFrame, onCluster(opAlter), forwarded},
	{kmsg.DescribeTransactions, 0, 0, largeFrame, by(guardDescribeTransactions), decoded((*conn).describeTransactions)},
	{kmsg.ListTransactions, 0, 2, smallFrame, by(guardListTransactions), decoded((*conn).listTransactions)},
	{kmsg.ConsumerGroupHeartbeat, 0, 1, largeFrame, by(guardConsumerHeartbeat), toGroups((*Groups).ConsumerGroupHeartbeat)},
	{kmsg.ConsumerGroupDescribe, 0, 1, largeFrame, by(guardConsumerDescribe), toGroups((*Groups).ConsumerGroupDescribe)},
	{kmsg.ListConfigResources, 0, 1, smallFrame, onCluster(opDescribeConfigs), decoded((*conn).listConfigResources)},
	{kmsg.DescribeTopicPartitions, 0, 0, largeFrame, inHandler, decoded((*conn).describeTopicPartitions)},
	{kmsg.AddRaftVoter, 0, 1, smallFrame, onCluster(opAlter), forwarded},
	{kmsg.RemoveRaftVoter, 0, 0, smallFrame, onCluster(opAlter), forwarded},
	{kmsg.UnregisterController, 0, 0, smallFrame, onCluster(opAlter), forwarded},
	{upkeep.CleanedKey, 0, 0, smallFrame, nodesOnly, decoded((*conn).cleanedOffset)},
	{admin.DescribeLinksKey, 0, 0, smallFrame, onCluster(opDescribe), decoded((*conn).commandLinks)},
	{admin.ChangeLinksKey, 0, 0, 1 << 20, onCluster(opAlter), decoded((*conn).commandLinks)}, // a source config may hold certificates
	{link.WorkKey, 0, 0, 256 << 20, nodesOnly, decoded((*conn).linkWork)},
	{link.PeerKey, 0, 0, 1 << 20, onCluster(opClusterAction), decoded((*conn).linkPeer)},
	{kmsg.Key(cluster.BackupKey), 0, 0, smallFrame, onCluster(opClusterAction), forwarded},
	{ownersKey, 0, 0, largeFrame, nodesOnly, (*conn).serveOwners},
	{admin.ActivityKey, 0, 0, smallFrame, inHandler, (*conn).serveActivity},
	{monitor.BacklogKey, 0, 0, smallFrame, nodesOnly, (*conn).serveBacklog},
	{actAsKey, 0, 0, smallFrame, onCluster(opClusterAction), decoded((*conn).actAs)},
}

// controllerEndpoints are served on the controller's listener, with the private requests of package cluster.
var controllerEndpoints = []endpoint{
	{kmsg.Metadata, 0, 13, largeFrame, anyUser, decoded((*conn).pointToBrokers)},
	{kmsg.SASLHandshake, 0, 1, smallFrame, anyone, (*conn).serveHandshake},
	{kmsg.ApiVersions, 0, 5, smallFrame, anyone, decoded((*conn).apiVersions)},
	{kmsg.CreateTopics, 0, 7, largeFrame, by(guardCreateTopics), ifActive},
	{kmsg.DeleteTopics, 0, 6, largeFrame, by(guardDeleteTopics), ifActive},
	{kmsg.DescribeACLs, 0, 3, smallFrame, onCluster(opDescribe), ifAuthorizing(decoded((*conn).describeACLs))},
	{kmsg.CreateACLs, 0, 3, largeFrame, onCluster(opAlter), ifAuthorizing(ifActive)},
	{kmsg.DeleteACLs, 0, 3, largeFrame, onCluster(opAlter), ifAuthorizing(ifActive)},
	{kmsg.DescribeConfigs, 0, 4, largeFrame, by(guardDescribeConfigs), decoded((*conn).describeConfigs)},
	{kmsg.AlterConfigs, 0, 2, largeFrame, by(guardAlterConfigs), ifActive},
	{kmsg.SASLAuthenticate, 0, 2, largeFrame, anyone, (*conn).serveAuthenticate}, // and sasl.server.max.receive.size
	{kmsg.CreatePartitions, 0, 3, largeFrame, by(guardCreatePartitions), ifActive},
	{kmsg.ElectLeaders, 0, 2, largeFrame, onCluster(opAlter), ifActive},
	{kmsg.IncrementalAlterConfigs, 0, 1, largeFrame, by(guardIncrementalConfigs), ifActive},
	{kmsg.AlterPartitionAssignments, 0, 1, largeFrame, onCluster(opAlter), ifActive},
	{kmsg.ListPartitionReassignments, 0, 0, largeFrame, onCluster(opDescribe), ifActive},
	{kmsg.DescribeClientQuotas, 0, 1, smallFrame, onCluster(opDescribeConfigs), decoded((*conn).describeQuotas)},
	{kmsg.AlterClientQuotas, 0, 1, largeFrame, onCluster(opAlterConfigs), ifActive},
	{kmsg.DescribeUserSCRAMCredentials, 0, 0, largeFrame, onCluster(opDescribe), decoded((*conn).describeUsers)},
	{kmsg.AlterUserSCRAMCredentials, 0, 0, largeFrame, onCluster(opAlter), ifActive},
	{kmsg.DescribeQuorum, 0, 2, smallFrame, onCluster(opDescribe), ifActive},
	{kmsg.AlterPartition, 3, 3, largeFrame, onCluster(opClusterAction), toController},
	{kmsg.UpdateFeatures, 0, 2, smallFrame, onCluster(opAlter), ifActive},
	{kmsg.DescribeCluster, 0, 2, smallFrame, onCluster(opDescribe), decoded((*conn).describeControllers)},
	{kmsg.UnregisterBroker, 0, 0, smallFrame, onCluster(opAlter), ifActive},
	{kmsg.ListConfigResources, 0, 1, smallFrame, onCluster(opDescribeConfigs), decoded((*conn).listConfigResources)},
	{kmsg.AddRaftVoter, 0, 1, smallFrame, onCluster(opAlter), ifActive},
	{kmsg.RemoveRaftVoter, 0, 0, smallFrame, onCluster(opAlter), ifActive},
	{kmsg.UnregisterController, 0, 0, smallFrame, onCluster(opAlter), ifActive},
}

func endpoints(role Role) []endpoint {
	if role == BrokerRole {
		return brokerEndpoints
	}
	all := append([]endpoint(nil), controllerEndpoints...)
	for _, private := range cluster.PrivateAPIs {
		all = append(all, endpoint{kmsg.Key(private.Key), 0, private.MaxVersion, private.MaxFrameBytes, nodesOnly, toController})
	}
	return all
}

// privateNames names the private requests that package cluster does not.
var privateNames = map[kmsg.Key]string{
	ownersKey:              "KlammTransactionOwners",
	admin.ActivityKey:      "KlammActivity",
	monitor.BacklogKey:     "KlammBacklog",
	upkeep.CleanedKey:      "KlammCleaned",
	actAsKey:               "KlammActAs",
	admin.DescribeLinksKey: "KlammDescribeLinks",
	admin.ChangeLinksKey:   "KlammChangeLinks",
	link.WorkKey:           "KlammLinkWork",
	link.PeerKey:           "KlammLinkPeer",
}

func (e *endpoint) name() string {
	for _, private := range cluster.PrivateAPIs {
		if private.Key == e.key.Int16() {
			return private.Name
		}
	}
	if name, ok := privateNames[e.key]; ok {
		return name
	}
	return e.key.Name()
}
