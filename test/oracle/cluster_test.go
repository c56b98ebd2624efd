package oracle

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

func TestAPIVersions(t *testing.T) {
	single.eachVersion(t, kmsg.ApiVersions, func(s *side, _ int16) {
		try := func(label string, edit func(*kmsg.ApiVersionsRequest)) {
			req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "oracle", ClientSoftwareVersion: "1.0", NodeID: -1}
			s.check(label, with(req, edit), varies(`^(ApiKeys|SupportedFeatures|FinalizedFeatures)(\[|Epoch)`))
		}
		clusterID := s.ask(kmsg.NewPtrDescribeClusterRequest()).(*kmsg.DescribeClusterResponse).ClusterID
		try("plain", func(*kmsg.ApiVersionsRequest) {})
		try("a bad name", func(r *kmsg.ApiVersionsRequest) { r.ClientSoftwareName = "a b" })
		try("no version", func(r *kmsg.ApiVersionsRequest) { r.ClientSoftwareVersion = "" })
		try("this node", func(r *kmsg.ApiVersionsRequest) { r.ClusterID, r.NodeID = &clusterID, 1 })
		try("another node", func(r *kmsg.ApiVersionsRequest) { r.ClusterID, r.NodeID = &clusterID, 2 })
		try("another cluster", func(r *kmsg.ApiVersionsRequest) { r.ClusterID, r.NodeID = new("other"), 1 })
		try("a node alone", func(r *kmsg.ApiVersionsRequest) { r.NodeID = 1 })
		try("a cluster alone", func(r *kmsg.ApiVersionsRequest) { r.ClusterID = &clusterID })
	})
}

// TestServedVersions checks that a request which Klamm serves at all is served up to Kafka's newest version.
func TestServedVersions(t *testing.T) {
	single.compare(t, func(s *side) {
		var shared []kmsg.ApiVersionsResponseApiKey
		for _, api := range served(t, s.cluster) {
			if len(single.shared[kmsg.Key(api.ApiKey)]) > 0 {
				shared = append(shared, api)
			}
		}
		s.note("ranges", shared, differs("old-versions", `MinVersion=0$`))
	})
}

func TestDescribeCluster(t *testing.T) {
	triple.eachVersion(t, kmsg.DescribeCluster, func(s *side, _ int16) {
		s.await(kmsg.NewPtrDescribeClusterRequest(), `Brokers\[1\]`, `Brokers\[2\]`, `Brokers\[3\]`)
		for _, kind := range []int8{1, 2, 3} {
			s.check(fmt.Sprint("endpoint type ", kind), &kmsg.DescribeClusterRequest{EndpointType: kind}, anyController)
		}
		s.check("with everything", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true}, anyController)
	})
}

// anyController allows for Kafka's naming a broker at random.
var anyController = varies(`^ControllerID=[123]$`)

func describeQuorum(topic string, partition int32) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}}},
	}}
}

func TestDescribeQuorum(t *testing.T) {
	triple.eachVersion(t, kmsg.DescribeQuorum, func(s *side, version int16) {
		s.check("the metadata log", describeQuorum("__cluster_metadata", 0),
			varies(`(LeaderID|LeaderEpoch|HighWatermark|LogEndOffset)=[1-9]|Timestamp=<now>`), differs("voters", `ReplicaDirectoryID=<id>`).when(version >= 2))
		s.check("another partition", describeQuorum("__cluster_metadata", 1))
		s.check("another topic", describeQuorum("other", 0))
		s.check("nothing", &kmsg.DescribeQuorumRequest{})
	})
}

func TestChangeVoters(t *testing.T) {
	listeners := []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: "127.0.0.1", Port: 1}}
	dir := [16]byte{1}
	single.eachVersion(t, kmsg.AddRaftVoter, func(s *side, _ int16) {
		add := func(label string, cluster *string, id int32, dir [16]byte, rules ...rule) {
			s.check(label, &kmsg.AddRaftVoterRequest{
				ClusterID: cluster, VoterID: id, VoterDirectoryID: dir, Listeners: listeners, TimeoutMillis: 1000, AckWhenCommitted: true,
			}, rules...)
		}
		add("another cluster", new("other"), 2, dir)
		add("no node id", nil, -1, dir)
		add("no directory id", nil, 2, [16]byte{})
		add("a stranger", nil, 2, dir, differs("voters", `=REQUEST_TIMED_OUT`))
	})
	single.eachVersion(t, kmsg.RemoveRaftVoter, func(s *side, _ int16) {
		s.check("another cluster", &kmsg.RemoveRaftVoterRequest{ClusterID: new("other"), VoterID: 2, VoterDirectoryID: dir})
		s.check("no node id", &kmsg.RemoveRaftVoterRequest{VoterID: -1, VoterDirectoryID: dir})
		s.check("no directory id", &kmsg.RemoveRaftVoterRequest{VoterID: 2})
		s.check("a stranger", &kmsg.RemoveRaftVoterRequest{VoterID: 2, VoterDirectoryID: dir}, differs("voters", `=VOTER_NOT_FOUND`))
	})
}

func TestUnregisterBroker(t *testing.T) {
	single.eachVersion(t, kmsg.UnregisterBroker, func(s *side, _ int16) {
		s.check("unknown", &kmsg.UnregisterBrokerRequest{BrokerID: 9})
		s.check("negative", &kmsg.UnregisterBrokerRequest{BrokerID: -1})
	})
}

// TestRuinousRequests has a pair of its own, which is of no use afterwards.
func TestRuinousRequests(t *testing.T) {
	doomed := &pair{nodes: 1, properties: harness.LoneBroker()}
	t.Cleanup(doomed.close)
	doomed.compare(t, func(s *side) {
		s.check("the offsets are deleted", deletion(topic{name: s.offsetsTopic().name}), differs("internal-topics", `ErrorCode=INVALID_REQUEST`))
		_, _ = s.conn().Try(&kmsg.UnregisterBrokerRequest{BrokerID: 1}) // Klamm may stop before it answers
		rig.Eventually(t, func() error {
			resp, err := s.conn().Try(s.versioned(metadataOf()))
			switch {
			case s.isKafka() && (err != nil || len(resp.(*kmsg.MetadataResponse).Brokers) > 0):
				return fmt.Errorf("Kafka does not answer as a broker outside the cluster: %+v, %w", resp, err)
			case !s.isKafka() && !errors.Is(err, syscall.ECONNREFUSED):
				return errors.New("Klamm still listens")
			}
			return nil
		})
		chosen(t, "unregistered-broker")
	})
}

func TestUpdateFeatures(t *testing.T) {
	type update = kmsg.UpdateFeaturesRequestFeatureUpdate
	single.eachVersion(t, kmsg.UpdateFeatures, func(s *side, _ int16) {
		try := func(label string, updates ...update) {
			s.check(label, &kmsg.UpdateFeaturesRequest{TimeoutMillis: 30_000, FeatureUpdates: updates})
		}
		versions := s.ask(&kmsg.ApiVersionsRequest{ClientSoftwareName: "oracle", ClientSoftwareVersion: "1", NodeID: -1}).(*kmsg.ApiVersionsResponse)
		current := update{Feature: "metadata.version", UpgradeType: 1}
		for _, feature := range versions.FinalizedFeatures {
			if feature.Name == current.Feature {
				current.MaxVersionLevel = feature.MaxVersionLevel
			}
		}
		try("nothing")
		try("the present level", current)
		try("twice", current, current)
		try("an unknown feature", update{Feature: "nonsense", MaxVersionLevel: 1, UpgradeType: 1})
		try("an unknown feature, off", update{Feature: "nonsense", UpgradeType: 2, AllowDowngrade: true})
		try("good and bad", current, update{Feature: "group.version", MaxVersionLevel: 99, UpgradeType: 1})
		try("a negative level", update{Feature: "group.version", MaxVersionLevel: -1, UpgradeType: 2, AllowDowngrade: true})
		try("an unknown kind", update{Feature: "group.version", MaxVersionLevel: 99, UpgradeType: 9})
		try("no metadata", update{Feature: "metadata.version", UpgradeType: 3, AllowDowngrade: true})
	})
}

func TestDescribeLogDirs(t *testing.T) {
	triple.eachVersion(t, kmsg.DescribeLogDirs, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Replicas: [][]int32{{1, 2}, {2, 1}, {2, 3}}, Config: keepForever})
		s.ask(a.produce(0, plain("x", "y")))
		space := varies(`(Total|Usable)Bytes=[1-9]`)
		asked := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{
			{Topic: a.name, Partitions: []int32{0, 1, 2, 3}}, {Topic: missing.name, Partitions: []int32{0}},
		}}
		s.await(asked, `Partitions\[1\]`)
		s.check("some", asked, space)
		s.check("all", &kmsg.DescribeLogDirsRequest{}, space, varies(`Topics\[(Test|__)`))
		s.check("none", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}, space)
	})
}

func TestUnregisterController(t *testing.T) {
	single.eachVersion(t, kmsg.UnregisterController, func(s *side, _ int16) {
		s.check("unknown", &kmsg.UnregisterControllerRequest{ControllerID: 9})
		s.check("active", &kmsg.UnregisterControllerRequest{ControllerID: 1})
	})
}

func TestDescribeControllers(t *testing.T) {
	single.compare(t, func(s *side) {
		conn := rig.Dial(s.t, s.cluster.Node(1).ControllerAddress)
		for version := range int16(3) {
			for kind := range int8(4) {
				resp := rig.Ask[*kmsg.DescribeClusterResponse](conn, &kmsg.DescribeClusterRequest{Version: version, EndpointType: kind})
				s.note(fmt.Sprintf("v%d, type %d", version, kind), []int{int(resp.ErrorCode), int(resp.EndpointType), int(resp.ControllerID), len(resp.Brokers)})
			}
		}
	})
}
