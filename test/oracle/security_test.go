package oracle

import (
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	plainlogin "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// guarded has the authorizer on. On its first listener everyone is a super user, and on a second they log in.
var guarded = &pair{nodes: 1, properties: guardedProperties(), hasLogins: true}

// open is the prefix of the topics, groups and transactional ids that the roles have their rights on.
const open = "open-"

// roles gives each user's rights, as resource:operation.
var roles = func() map[string]string {
	all := map[string]string{
		"nobody":    "",
		"describer": "topic:describe group:describe transactional_id:describe cluster:describe",
		"member":    "group:all transactional_id:all",
		"reader":    "group:all transactional_id:all topic:read",
		"writer":    "transactional_id:write topic:write",
	}
	for resource, operations := range map[string]string{
		"topic": "read write create delete alter describe describe_configs alter_configs", "group": "read delete describe describe_configs alter_configs",
		"transactional_id": "write describe", "cluster": "create alter describe cluster_action describe_configs alter_configs idempotent_write all",
	} {
		for operation := range strings.FieldsSeq(operations) {
			all[resource+"-"+operation] = resource + ":" + operation
		}
	}
	return all
}()

func guardedProperties() map[string]string {
	users := `user_free="secret"`
	for name := range roles {
		users += fmt.Sprintf(` user_%s="secret"`, name)
	}
	properties := harness.LoneBroker()
	maps.Copy(properties, map[string]string{
		"authorizer.class.name": rig.Authorizer, "super.users": "User:ANONYMOUS", "connection.failed.authentication.delay.ms": "0",
		"listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256", "listener.name.login.connections.max.reauth.ms": "3600000",
		"listener.name.login.plain.sasl.jaas.config":         rig.PlainModule + users + ";",
		"listener.name.login.scram-sha-256.sasl.jaas.config": rig.SCRAMModule + ";",
	})
	return properties
}

// loginAddress returns the listener with SASL.
func (s *side) loginAddress() string {
	_, address, _ := strings.Cut(s.cluster.Node(1).Properties["listeners"], "LOGIN://")
	_, port, _ := net.SplitHostPort(address)
	s.aliases.ports[port] = "<login>"
	return address
}

// as sends the requests of a script as a user.
func (s *side) as(user string, script func()) {
	s.through(rig.DialSecured(s.t, s.loginAddress(), nil, plainlogin.Auth{User: user, Pass: "secret"}.AsMechanism()), script)
}

func (s *side) through(conn *rig.Conn, script func()) {
	super := s.conn()
	defer func() { s.conns[s.broker] = super }()
	s.conns[s.broker] = conn
	script()
}

// named makes a topic under a name that is not the test's own.
func (s *side) named(name string) kmsg.MetadataResponseTopic {
	created := s.ask(rig.Topic{Name: name, Partitions: 1}.CreateRequest()).(*kmsg.CreateTopicsResponse).Topics[0]
	s.awaitTopic(name)
	created.TopicID = s.ask(metadataOf(name)).(*kmsg.MetadataResponse).Topics[0].TopicID
	s.aliases.ids[created.TopicID] = name
	return kmsg.MetadataResponseTopic{Topic: &name, TopicID: created.TopicID}
}

// subjects gives the roles their rights, and returns a topic that those cover, one that they do not, and two that do not exist.
func (s *side) subjects() rig.Subjects {
	var acls []kmsg.CreateACLsRequestCreation
	for user, rights := range roles {
		for right := range strings.FieldsSeq(rights) {
			acls = append(acls, acl(user+" "+right+" "+open))
		}
	}
	s.grant(acls...)
	subjects := rig.Subjects{Group: open + "group", Transaction: open + "transaction", Topics: []kmsg.MetadataResponseTopic{
		s.named(open + "topic"), s.named("closed-topic"), {Topic: new(open + "missing"), TopicID: missing.id}, {Topic: new("closed-missing"), TopicID: [16]byte{1}},
	}}
	s.aliases.ids[[16]byte{1}] = "closed-missing"
	for _, group := range []string{subjects.Group, "closed-group"} {
		commit := rig.Sample(kmsg.OffsetCommit, rig.Subjects{Group: group, Topics: subjects.Topics[:2]})
		s.await(&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{group}}, `ErrorCode=NONE`, `Host="127`)
		s.await(commit, `Topics.open-topic.*ErrorCode=NONE`)
	}
	for _, id := range []string{subjects.Transaction, "closed-transaction"} {
		s.await(&kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{id}}, `Host="127`)
		s.await(&kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1}, `^ErrorCode=NONE`)
	}
	return subjects
}

// harmless returns a sample of a request that changes nothing, or nothing that matters, for whoever may make it.
func harmless(key kmsg.Key, subjects rig.Subjects) kmsg.Request {
	req := rig.Sample(key, subjects)
	if id := reflect.ValueOf(req).Elem().FieldByName("ProducerID"); id.IsValid() && key != kmsg.InitProducerID {
		id.SetInt(1 << 20) // which nobody has
	}
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		req.TransactionID, req.Acks = nil, 1
		for i := range req.Topics {
			req.Topics[i].Partitions[0].Records = plainBatch
		}
	case *kmsg.MetadataRequest:
		req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations, req.AllowAutoTopicCreation = true, true, false
		req.Topics = slices.Delete(req.Topics, 2, 3) // which old versions would create
		for i := range req.Topics {
			req.Topics[i].TopicID = [16]byte{}
		}
	case *kmsg.CreateTopicsRequest:
		req.ValidateOnly = true
		for i, t := range req.Topics {
			req.Topics[i] = kmsg.CreateTopicsRequestTopic{Topic: t.Topic, NumPartitions: 1, ReplicationFactor: 1}
		}
	case *kmsg.DeleteTopicsRequest:
		req.TopicNames, req.Topics = req.TopicNames[2:], req.Topics[2:]
		req.Topics[0].TopicID, req.Topics[1].TopicID = [16]byte{}, [16]byte{}
	case *kmsg.CreatePartitionsRequest:
		req.ValidateOnly = true
		for i, t := range req.Topics {
			req.Topics[i] = kmsg.CreatePartitionsRequestTopic{Topic: t.Topic, Count: 2}
		}
	case *kmsg.DescribeConfigsRequest:
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
			kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: subjects.Group})
		for i := range req.Resources {
			req.Resources[i].ConfigNames = []string{"compression.type"}
		}
	case *kmsg.AlterConfigsRequest:
		req.ValidateOnly = true
		req.Resources = append(req.Resources, kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker},
			kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: subjects.Group})
		req.Resources = slices.Delete(req.Resources, 4, 5) // to replace the cluster's settings would drop one that Kafka needs
		for i := range req.Resources {
			req.Resources[i].Configs = nil
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		req.ValidateOnly = true
		req.Resources = append(req.Resources, kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker},
			kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: subjects.Group})
		for i := range req.Resources {
			req.Resources[i].Configs = nil
		}
	case *kmsg.DescribeGroupsRequest:
		req.IncludeAuthorizedOperations, req.Groups = true, append(req.Groups, "closed-group")
	case *kmsg.DeleteGroupsRequest:
		req.Groups = []string{open + "missing", "closed-group"}
	case *kmsg.DescribeClusterRequest:
		req.IncludeClusterAuthorizedOperations = true
	case *kmsg.OffsetDeleteRequest:
		req.Topics = req.Topics[1:]
	case *kmsg.SyncGroupRequest:
		req.ProtocolType, req.Protocol = new("consumer"), new("range")
	case *kmsg.DescribeACLsRequest:
		return describing(filterOf(acl("nobody topic:read x")))
	case *kmsg.CreateACLsRequest:
		req.Creations[0] = acl("unused topic:read x")
	case *kmsg.DeleteACLsRequest:
		req.Filters[0] = filterOf(acl("unused topic:read y"))
	case *kmsg.UnregisterBrokerRequest:
		req.BrokerID = 99
	case *kmsg.AlterPartitionAssignmentsRequest:
		req.Topics = req.Topics[2:]
	}
	return req
}

var plainBatch = plain("a")

// showsWhatIsAllowed are the requests whose answer depends on rights even where nothing in it is refused.
var showsWhatIsAllowed = []kmsg.Key{kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeCluster, kmsg.DescribeGroups}

// checkAccess makes a step of an answer that holds a refusal, and of any other only that it holds none.
func (s *side) checkAccess(label string, req kmsg.Request, rules ...rule) {
	resp, err := s.conn().Try(s.versioned(req))
	if err == nil && !slices.ContainsFunc(rig.ErrorCodes(resp), rig.IsDenial) && !slices.Contains(showsWhatIsAllowed, kmsg.Key(req.Key())) {
		s.note(fmt.Sprintf("%s (%s v%d)", label, kmsg.NameForKey(req.Key()), req.GetVersion()), struct{ Allowed bool }{true})
		return
	}
	s.noteReply(label, req, resp, err, rules)
}

// TestEveryRequestNeedsTheSameRights sends every request at its newest version as each of thirty users, and at every
// version as five of them.
func TestEveryRequestNeedsTheSameRights(t *testing.T) {
	guarded.compare(t, func(s *side) {
		subjects := s.subjects()
		for _, user := range slices.Sorted(maps.Keys(roles)) {
			s.as(user, func() {
				for _, key := range slices.Sorted(maps.Keys(s.pair.shared)) {
					versions := s.pair.shared[key]
					if key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
						continue
					}
					if strings.Contains(user, "-") {
						versions = versions[len(versions)-1:]
					}
					for _, version := range versions {
						s.pin(key, version)
						isMove := key == kmsg.AlterPartitionAssignments || key == kmsg.ListPartitionReassignments
						s.checkAccess(user, harmless(key, subjects), varies(`TransactionStates.*ProducerID=<`),
							differs("refused-moves", `^(Topics|AllowReplicationFactorChange)`).when(isMove))
					}
				}
				all := with(kmsg.NewPtrMetadataRequest(), func(req *kmsg.MetadataRequest) { req.IncludeTopicAuthorizedOperations = true })
				s.check(user+", all topics", all)
				s.check(user+", all topics", partitionsOf())
				s.check(user+", by id", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{
					{TopicID: subjects.Topics[0].TopicID}, {TopicID: subjects.Topics[1].TopicID}, {TopicID: missing.id},
				}})
				s.check(user+", all offsets", &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: subjects.Group, MemberEpoch: -1}}})
				s.checkAccess(user+", for a transaction", &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{subjects.Transaction, "closed"}})
				s.checkAccess(user+", idempotent", &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1})
				s.checkAccess(user+", as a follower", with(harmless(kmsg.Fetch, rig.Subjects{Topics: subjects.Topics[:2]}).(*kmsg.FetchRequest),
					func(req *kmsg.FetchRequest) { req.ReplicaState.ID = 7 }))
			})
		}
	})
}

func TestTopicsAreCreatedAndDeletedWithTheSameRights(t *testing.T) {
	guarded.compare(t, func(s *side) {
		s.subjects()
		for _, user := range []string{"nobody", "describer", "topic-delete", "topic-create", "cluster-create", "cluster-all"} {
			byName, byID, fresh := s.named(open+user+"-a"), s.named(open+user+"-b"), open+user+"-c"
			s.as(user, func() {
				s.check(user, &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: byName.Topic}, {TopicID: byID.TopicID}, {TopicID: missing.id}}})
				s.check(user, rig.Topic{Name: fresh, Partitions: 1}.CreateRequest(), varies(`TopicID`))
				s.checkAccess(user+", on first use", with(metadataOf(fresh+"-auto"), func(req *kmsg.MetadataRequest) { req.AllowAutoTopicCreation = true }))
			})
		}
	})
}
