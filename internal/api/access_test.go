package api_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	topics  = kmsg.ACLResourceTypeTopic
	read    = kmsg.ACLOperationRead
	write   = kmsg.ACLOperationWrite
	cluster = kmsg.ACLResourceTypeCluster
)

// answeredForAll are the rows that refuse nobody. What they show of topics, groups and transactions is filtered.
var answeredForAll = map[api.Role][]string{
	api.BrokerRole:     {"ApiVersions", "SASLHandshake", "SASLAuthenticate", "DescribeCluster", "ListGroups", "ListTransactions", "KlammActivity"},
	api.ControllerRole: {"ApiVersions", "SASLHandshake", "SASLAuthenticate", "Metadata"},
}

// populate makes a topic, a group and a transaction, all with "hidden" in their names.
func (s *secured) populate() rig.Subjects {
	id := s.admin.Create(rig.Topic{Name: "hidden-topic"})
	s.admin.Write("hidden-topic", 0, "hidden record")
	subjects := rig.Subjects{Topics: []kmsg.MetadataResponseTopic{{Topic: new("hidden-topic"), TopicID: id}}, Group: "hidden-group", Transaction: "hidden-id"}
	s.admin.Coordinator(0, subjects.Group)
	s.admin.Coordinator(1, subjects.Transaction)
	for _, req := range []kmsg.Request{
		rig.Sample(kmsg.OffsetCommit, subjects),
		&kmsg.InitProducerIDRequest{TransactionalID: &subjects.Transaction, TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1},
	} {
		rig.Eventually(s.t, func() error {
			if codes := rig.ErrorCodes(rig.Ask[kmsg.Response](s.admin, req)); codes != nil {
				return kerr.ErrorForCode(codes[0])
			}
			return nil
		})
	}
	return subjects
}

func sample(row api.Row, version int16, subjects rig.Subjects) kmsg.Request {
	if row.Key >= wire.FirstPrivateKey {
		return &wire.Private{APIKey: row.Key.Int16(), Version: version, Body: wire.EncodeCBOR(struct{}{})}
	}
	req := rig.Sample(row.Key, subjects)
	req.SetVersion(version)
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		req.TransactionID, req.Acks, req.Topics[0].Partitions[0].Records = nil, 1, rig.Batch(batch.NoProducer, "forged")
	case *kmsg.MetadataRequest:
		req.Topics[0].TopicID = [16]byte{}
	case *kmsg.DeleteTopicsRequest:
		req.Topics[0].TopicID = [16]byte{}
	}
	return req
}

// isRefusal takes a closed connection for one only from a private request.
func isRefusal(req kmsg.Request, resp kmsg.Response, err error) bool {
	private, isPrivate := resp.(*wire.Private)
	switch {
	case err != nil:
		return req.Key() >= wire.FirstPrivateKey
	case isPrivate:
		var refusal struct {
			Code int16 `cbor:"1,keyasint"`
		}
		return wire.DecodeCBOR(private.Body, &refusal) == nil && refusal.Code == kerr.ClusterAuthorizationFailed.Code
	case req.Key() == kmsg.DescribeLogDirs.Int16() && req.GetVersion() < 3: // which has no place for an error
		return len(resp.(*kmsg.DescribeLogDirsResponse).Dirs) == 0
	}
	codes := rig.ErrorCodes(resp)
	return codes != nil && !slices.ContainsFunc(codes, func(code int16) bool { return !rig.IsDenial(code) })
}

func TestEveryRowOfTheTableRefusesAStranger(t *testing.T) {
	s := newSecured(t, nil)
	subjects := s.populate()
	s.grant(allowing("ann", kmsg.ACLOperationDescribe, topics, "other"))
	before := s.Replicas().Image().Index()
	for _, c := range []struct {
		who  string
		role api.Role
		dial func() *rig.Conn
	}{
		{"anonymous", api.BrokerRole, func() *rig.Conn { return rig.Dial(t, s.address("OPEN")) }},
		{"unprivileged", api.BrokerRole, func() *rig.Conn { return s.as("ann") }},
		{"anonymous", api.ControllerRole, func() *rig.Conn { return rig.Dial(t, s.address("CONTROLLER")) }},
	} {
		for _, row := range api.Rows(c.role) {
			conn := c.dial()
			for version := row.MinVersion; version <= row.MaxVersion; version++ {
				req := sample(row, version, subjects)
				resp, err := conn.Try(req)
				switch label := fmt.Sprintf("%s v%d on the %s, as %s", row.Name, version, c.role, c.who); {
				case !slices.Contains(answeredForAll[c.role], row.Name):
					if !isRefusal(req, resp, err) {
						t.Errorf("%s was not refused: %+v (%v)", label, resp, err)
					}
				case err != nil || bytes.Contains(resp.AppendTo(nil), []byte("hidden")):
					t.Errorf("%s: %+v (%v)", label, resp, err)
				}
			}
		}
	}
	if after := s.Replicas().Image().Index(); after != before || s.admin.ListOffset("hidden-topic", 0, -1).Offset != 1 {
		t.Errorf("a stranger changed the topic, or the metadata from entry %d to %d", before, after)
	}
	s.expectLog(`msg=denied principal=User:ann host=127.0.0.1 request=Produce operation=WRITE resource=TOPIC name=hidden-topic`)
}

func TestNoRowButThoseOfALoginIsServedBeforeOne(t *testing.T) {
	s := newSecured(t, map[string]string{"authorizer.class.name": ""})
	subjects := s.populate()
	for _, row := range api.Rows(api.BrokerRole) {
		_, err := rig.Dial(t, s.address("LOGIN")).Try(sample(row, row.MaxVersion, subjects))
		if isOfLogin := slices.Contains(answeredForAll[api.BrokerRole][:3], row.Name); isOfLogin != (err == nil) {
			t.Errorf("%s: %v", row.Name, err)
		}
	}
}

func TestAClientListenerTakesNothingOfTheControllersEvenFromASuperUser(t *testing.T) {
	s := newSecured(t, nil)
	served := api.Rows(api.BrokerRole)
	for _, row := range api.Rows(api.ControllerRole) {
		if !slices.ContainsFunc(served, func(r api.Row) bool { return r.Key == row.Key }) {
			if resp, err := s.admin.Try(sample(row, row.MaxVersion, rig.Subjects{Topics: []kmsg.MetadataResponseTopic{{Topic: new("t")}}})); err == nil {
				t.Errorf("%s was answered: %+v", row.Name, resp)
			}
		}
	}
	s.expectLog(fmt.Sprintf(`API key %d is not served on listener LOGIN`, quorum.RaftKey))
}

func TestARefusalIsTheSameWhetherOrNotTheTopicExists(t *testing.T) {
	s := newSecured(t, nil)
	subjects := rig.Subjects{Topics: []kmsg.MetadataResponseTopic{{Topic: new("t")}}, Group: "g", Transaction: "x"}
	s.grant(allowing("ann", kmsg.ACLOperationAll, kmsg.ACLResourceTypeGroup, "g"), allowing("ann", kmsg.ACLOperationAll, kmsg.ACLResourceTypeTransactionalId, "x"))
	s.populate()
	ann := s.as("ann")
	replies := func() map[string][]byte {
		all := map[string][]byte{}
		for _, row := range api.Rows(api.BrokerRole) {
			for version := row.MinVersion; version <= row.MaxVersion; version++ {
				req := sample(row, version, subjects)
				other := sample(row, version, rig.Subjects{Topics: []kmsg.MetadataResponseTopic{{Topic: new("u")}}, Group: "g", Transaction: "x"})
				if !bytes.Equal(req.AppendTo(nil), other.AppendTo(nil)) { // it names the topic
					all[fmt.Sprint(row.Name, " v", version)] = rig.Ask[kmsg.Response](ann, req).AppendTo(nil)
				}
			}
		}
		return all
	}
	without := replies()
	if len(s.admin.Describe("t")) > 0 || len(without) < 100 {
		t.Fatalf("the topic was made on first use, or only %d requests name it", len(without))
	}
	s.admin.Create(rig.Topic{Name: "t"})
	for name, with := range replies() {
		if !bytes.Equal(with, without[name]) {
			t.Errorf("%s: %q without the topic, and %q with it", name, without[name], with)
		}
	}
}

func TestAFollowersFetchNeedsClusterAction(t *testing.T) {
	s := newSecured(t, nil)
	s.admin.Create(rig.Topic{Name: "t"})
	s.grant(allowing("ann", read, topics, "t"), allowing("bo", kmsg.ACLOperationClusterAction, cluster, auth.ClusterName))
	follower := rig.FetchRequest("t", 0)
	follower.ReplicaID = 2
	rig.ExpectCode(t, s.as("ann").Fetch(rig.FetchRequest("t", 0)).ErrorCode, nil)
	rig.ExpectCode(t, s.as("ann").Fetch(follower).ErrorCode, kerr.TopicAuthorizationFailed)
	rig.ExpectCode(t, s.as("bo").Fetch(rig.FetchRequest("t", 0)).ErrorCode, kerr.TopicAuthorizationFailed)
	repair := rig.FetchRequest("t", 0)
	repair.ReplicaID = replica.RepairingReplica
	rig.ExpectCode(t, s.as("ann").Fetch(repair).ErrorCode, kerr.TopicAuthorizationFailed)
	rig.ExpectCode(t, s.as("bo").Fetch(repair).ErrorCode, nil)
	if code := s.as("bo").Fetch(follower).ErrorCode; code != 0 && rig.IsDenial(code) {
		t.Errorf("a node was refused with %v", kerr.ErrorForCode(code))
	}
}

func TestAFetchSessionDoesNotOutlastItsACL(t *testing.T) {
	s := newSecured(t, nil)
	s.admin.Create(rig.Topic{Name: "t"})
	s.grant(allowing("ann", read, topics, "t"))
	ann, first := s.as("ann"), rig.FetchRequest("t", 0)
	first.SessionEpoch = 0
	next := rig.FetchRequest("t")
	next.Topics, next.SessionID, next.SessionEpoch = nil, rig.Ask[*kmsg.FetchResponse](ann, first).SessionID, 1
	denial := allowing("ann", read, topics, "t")
	denial.PermissionType = kmsg.ACLPermissionTypeDeny
	s.grant(denial)
	s.admin.Write("t", 0, "later")
	if answer := ann.Fetch(next); answer.ErrorCode != kerr.TopicAuthorizationFailed.Code || len(answer.RecordBatches) > 0 {
		t.Errorf("the session went on: %+v", answer)
	}
}

func TestAPatternSubscribesToWhatItsMemberMayDescribe(t *testing.T) {
	s := newSecured(t, nil)
	visible, hidden := s.admin.Create(rig.Topic{Name: "t-visible"}), s.admin.Create(rig.Topic{Name: "t-hidden"})
	s.grant(allowing("ann", read, topics, "t-visible"), allowing("ann", read, kmsg.ACLResourceTypeGroup, "g"))
	s.admin.Coordinator(0, "g")
	ann := s.as("ann")
	beat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "m", RebalanceTimeoutMillis: 1000, SubscribedTopicRegex: new("t-.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	awaitAssignment := func(want ...[16]byte) {
		t.Helper()
		var got [][16]byte
		rig.Eventually(t, func() error {
			resp := rig.Ask[*kmsg.ConsumerGroupHeartbeatResponse](ann, beat)
			if resp.ErrorCode == 0 {
				beat = &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: "m", MemberEpoch: resp.MemberEpoch, RebalanceTimeoutMillis: -1}
			}
			if resp.Assignment == nil || len(resp.Assignment.Topics) == 0 {
				return fmt.Errorf("no assignment: %+v", resp)
			}
			for _, topic := range resp.Assignment.Topics {
				got = append(got, topic.TopicID)
			}
			return nil
		})
		if len(got) != len(want) || slices.ContainsFunc(want, func(id [16]byte) bool { return !slices.Contains(got, id) }) {
			t.Fatalf("the member has the topics %x, want %x", got, want)
		}
	}
	awaitAssignment(visible)
	s.grant(allowing("ann", read, topics, "t-hidden"))
	awaitAssignment(visible, hidden)
}

func TestAClientNeedsNoMoreThanKafkasRolesGive(t *testing.T) {
	s := newSecured(t, nil)
	s.admin.Create(rig.Topic{Name: "t"})
	s.grant(allowing("ann", write, topics, "t"), allowing("ann", write, kmsg.ACLResourceTypeTransactionalId, "x"),
		allowing("bo", read, topics, "t"), allowing("bo", read, kmsg.ACLResourceTypeGroup, "g"))
	client := func(user string, options ...kgo.Opt) *kgo.Client {
		return rig.NewClient(t, []string{s.address("LOGIN")}, append(options, kgo.SASL(plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism()))...)
	}
	ctx, producer := rig.Context(t), client("ann", kgo.TransactionalID("x"))
	if err := producer.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := producer.ProduceSync(ctx, &kgo.Record{Topic: "t"}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if err := producer.EndTransaction(ctx, kgo.TryCommit); err != nil {
		t.Fatal(err)
	}
	consumer := client("bo", kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err := consumer.PollFetches(ctx).Err(); err != nil {
		t.Fatal(err)
	}
	if err := consumer.CommitUncommittedOffsets(ctx); err != nil {
		t.Fatal(err)
	}
}

func TestChangesAreLoggedWithTheirPrincipal(t *testing.T) {
	s := newSecured(t, nil)
	s.grant(allowing("ann", kmsg.ACLOperationAll, topics, "t"))
	ann := s.as("ann")
	rig.Ask[kmsg.Response](ann, &kmsg.MetadataRequest{Version: 4, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	rig.Ask[kmsg.Response](ann, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1")}},
	}}})
	rig.Ask[kmsg.Response](ann, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}})
	s.succeed(&kmsg.ElectLeadersRequest{Version: 2})
	s.expectLog(`(?s)principal=User:admin host=127.0.0.1 request=CreateACLs subject="ALLOW User:ann from \* to ALL LITERAL TOPIC t"` +
		`.*principal=User:ann \S+ request=CreateTopics subject="topic t"` +
		`.*principal=User:ann \S+ request=IncrementalAlterConfigs subject="retention.ms of TOPIC t"` +
		`.*principal=User:ann \S+ request=DeleteTopics subject="topic t"` +
		`.*principal=User:admin \S+ request=ElectLeaders`)
}
