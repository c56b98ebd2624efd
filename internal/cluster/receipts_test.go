package cluster

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func TestAChangeWhoseControllerDiesBeforeReplyingSucceeds(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	via := c.add(4, brokerOnly)
	c.awaitUnfenced(1, 2, 3, 4)
	active, _ := c.active()
	// The reply waits for this broker to apply the change, which it does only once the controller is dead.
	applying, dead := make(chan struct{}), make(chan struct{})
	via.mu.Lock()
	via.onApply = sync.OnceFunc(func() { close(applying); <-dead })
	via.mu.Unlock()
	go func() {
		<-applying
		active.cut.Store(true) // or the reply might leave as its server closes
		c.kill(active)
		close(dead)
	}()
	c.createTopic(via, "orders", 1, 1)
	<-dead
}

func TestARepeatedChangeGetsItsFirstReplyFromTheNextController(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	active, via := c.active()
	send := func(f forwarded) []byte {
		reply, err := ask[[]byte](c.ctx, via.member, forwardKey, f)
		must(t, err)
		return reply
	}
	var sent []forwarded
	var replies [][]byte
	for _, req := range []kmsg.Request{
		&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 1, ReplicationFactor: 1}}},
		&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}},
		&kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}},
	} {
		f := forwarded{Key: req.Key(), Version: req.GetVersion(), Body: req.AppendTo(nil), ID: protocol.NewUUID()}
		sent, replies = append(sent, f), append(replies, send(f))
	}
	c.createTopic(via, "t", 1, 1)
	c.kill(active)
	for i, f := range sent {
		if !bytes.Equal(send(f), replies[i]) {
			t.Errorf("the repeat of %s got another reply", kmsg.NameForKey(f.Key))
		}
	}
	if topic := via.member.Image().Topic("t"); topic == nil || topic.NumPartitions() != 1 {
		t.Fatalf("the repeats changed the later topic of that name: %+v", topic)
	}
}

func TestOnlyTheLatestReceiptsAreKept(t *testing.T) {
	var r receipts
	now := time.Now()
	for i := range byte(20) {
		r.add(&metadata.Receipt{RequestID: protocol.UUID{i}, Reply: make([]byte, maxReceiptBytes-receiptOverheadBytes)}, now)
	}
	if len(r.replies) != recentBytes/maxReceiptBytes || r.replies[protocol.UUID{19}] == nil {
		t.Fatalf("%d receipts are kept", len(r.replies))
	}
	if r.add(&metadata.Receipt{RequestID: protocol.UUID{20}, Reply: []byte{1}}, now.Add(recentAge+1)); len(r.replies) != 1 {
		t.Fatalf("%d receipts are kept past their age", len(r.replies))
	}
}
