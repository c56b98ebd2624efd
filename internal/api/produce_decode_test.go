package api

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func FuzzProduceDecodingAgreesWithKmsg(f *testing.F) {
	for version := range int16(14) {
		req := kmsg.ProduceRequest{Version: version, TransactionID: new("id"), Acks: -1, TimeoutMillis: 7, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 1, Records: []byte("xy")}, {Partition: 2}}},
			{Topic: "b"},
		}}
		req.Topics[0].UnknownTags.Set(9, []byte("later"))
		body := req.AppendTo(nil)
		f.Add(uint8(version), body)
		f.Add(uint8(version), body[:len(body)-3])
	}
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		var ours produceRequest
		theirs := kmsg.ProduceRequest{Version: int16(version % 14)}
		ourErr, theirErr := ours.decode(theirs.Version, body), theirs.ReadFrom(body)
		if ourErr != nil || theirErr != nil {
			if theirErr == nil && bytes.Equal(theirs.AppendTo(nil), body) {
				t.Fatalf("refused a well-formed request: %v", ourErr)
			}
			return
		}
		if ours.acks != theirs.Acks || ours.timeoutMs != theirs.TimeoutMillis || len(ours.topics) != len(theirs.Topics) {
			t.Fatalf("decoded %+v, want %+v", ours, theirs)
		}
		partitions := ours.partitions
		for i, topic := range theirs.Topics {
			if got := ours.topics[i]; string(got.name) != topic.Topic || got.id != topic.TopicID || got.partitions != len(topic.Partitions) {
				t.Fatalf("decoded %+v, want %+v", got, topic)
			}
			for _, want := range topic.Partitions {
				if partitions[0].index != want.Partition || !bytes.Equal(partitions[0].records, want.Records) {
					t.Fatalf("decoded %+v, want %+v", partitions[0], want)
				}
				partitions = partitions[1:]
			}
		}
	})
}

func TestEveryForwardedRequestHasAFailureReply(t *testing.T) {
	// What a broker forwards, only the active controller serves.
	isForwarded := func(e endpoint) bool {
		return reflect.ValueOf(e.serve).Pointer() == reflect.ValueOf(ifActive).Pointer()
	}
	if !slices.ContainsFunc(controllerEndpoints, isForwarded) {
		t.Fatal("no request is forwarded")
	}
	for _, e := range controllerEndpoints {
		if !isForwarded(e) {
			continue
		}
		if resp := failed(e.key.Request(), kerr.RequestTimedOut); resp.Key() != e.key.Int16() {
			t.Errorf("%s fails with a reply of key %d", e.name(), resp.Key())
		}
	}
}
