package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

func (c *conn) serveFetch(call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	fetch, from := req.(*kmsg.FetchRequest), replica.Origin{Listener: c.Listener(), Principal: c.caller.Principal}
	if c.Authorizer != nil {
		from.Rights = c.judgeFetch(fetch)
	}
	// A peer that leaves is noticed only after the wait.
	fetch.MaxWaitMillis = min(fetch.MaxWaitMillis, int32(c.maxWait.Milliseconds()))
	if call.IsLarge() {
		fetch.MaxWaitMillis = min(fetch.MaxWaitMillis, largeFetchWaitMs)
	}
	if *replicaID(fetch) >= 0 {
		c.servesNode()
	}
	if fetch.Version < firstFetchOfBatches {
		if err := c.AwaitRoom(); err != nil {
			return err
		}
	}
	send := call.ReplyFetch
	if c.usage.image != nil {
		send = c.meterFetch(call, fetch)
	}
	if _, isLink := protocol.LinkTagOf(&fetch.UnknownTags); isLink {
		send = link.Packed(send)
	}
	return c.Replicas.Fetch(c.Context(), fetch, from, send)
}

// firstFetchOfBatches is the first version whose records need not be rewritten in memory.
const firstFetchOfBatches = 4

func replicaID(req *kmsg.FetchRequest) *int32 {
	if req.Version >= 15 {
		return &req.ReplicaState.ID
	}
	return &req.ReplicaID
}

// judgeFetch returns what a fetch may read. Whoever claims to be a follower, or to be repairing, without the right is a
// consumer who may read nothing.
func (c *conn) judgeFetch(req *kmsg.FetchRequest) replica.Rights {
	id := replicaID(req)
	switch {
	case *id < 0 && *id != replica.RepairingReplica:
		return c
	case c.may(opClusterAction, theCluster, auth.ClusterName):
		return nil
	}
	*id = consumerReplicaID
	return noRights{}
}

// MayRead is asked each time that a fetch reads, so a session cannot outlast an ACL.
func (c *conn) MayRead(topic string) bool { return c.may(opRead, aTopic, topic) }

type noRights struct{}

func (noRights) MayRead(string) bool { return false }
