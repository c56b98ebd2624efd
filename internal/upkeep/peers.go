package upkeep

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// CleanedKey is the request by which a broker asks another how far it has cleaned a partition.
const CleanedKey = wire.FirstPrivateKey + 110

const peerTimeout = 5 * time.Second

type cleanedRequest struct {
	TopicID   protocol.UUID `cbor:"1,keyasint"`
	Partition int32         `cbor:"2,keyasint"`
	Wanted    int64         `cbor:"3,keyasint"`
}

type cleanedReply struct {
	Cleaned int64 `cbor:"1,keyasint"` // -1 without a replica
}

// ServeCleaned answers a request with CleanedKey.
func (u *Upkeep) ServeCleaned(private *wire.Private) *wire.Private {
	var req cleanedRequest
	resp := cleanedReply{Cleaned: -1}
	if wire.DecodeCBOR(private.Body, &req) == nil {
		if p, err := u.Replicas.Find(u.Replicas.Image().TopicByID(req.TopicID), req.Partition); err == nil {
			if cleaned, err := p.Log().WantCleaned(req.Wanted); err == nil {
				resp.Cleaned = cleaned
			}
		}
	}
	return private.Reply(resp)
}

// peers are the connections of one pass over the logs. A broker that fails once is not tried again in that pass.
type peers struct {
	*Upkeep
	clients  map[int32]*wire.Client
	failures map[int32]error
	copied   func(protocol.PartitionID) int64
}

func (u *Upkeep) newPeers() *peers {
	return &peers{Upkeep: u, clients: map[int32]*wire.Client{}, failures: map[int32]error{}}
}

func (ps *peers) close() {
	for _, client := range ps.clients {
		client.Close()
	}
}

func (ps *peers) request(id int32, req kmsg.Request) (resp kmsg.Response, err error) {
	broker := ps.Replicas.Image().Broker(id)
	if broker == nil || broker.Fenced {
		return nil, fmt.Errorf("broker %d is down", id)
	}
	if ps.clients[id] == nil {
		ps.clients[id] = wire.NewClient(ps.Dial, broker.InterBrokerAddress(), "klamm-upkeep")
	}
	if ps.failures[id] == nil {
		ctx, cancel := context.WithTimeout(ps.ctx, peerTimeout)
		defer cancel()
		resp, ps.failures[id] = ps.clients[id].Request(ctx, req)
	}
	return resp, ps.failures[id]
}

// cleaned returns -1 if the broker does not say.
func (ps *peers) cleaned(broker int32, id protocol.PartitionID, wanted int64) int64 {
	resp, err := ps.request(broker, &wire.Private{APIKey: CleanedKey, Body: wire.EncodeCBOR(cleanedRequest{id.TopicID, id.Partition, wanted})})
	var reply cleanedReply
	if err != nil || wire.DecodeCBOR(resp.(*wire.Private).Body, &reply) != nil {
		return -1
	}
	return reply.Cleaned
}

// copiedByStandby asks once in a pass, for all partitions.
func (ps *peers) copiedByStandby(id protocol.PartitionID) int64 {
	if ps.copied == nil {
		ctx, cancel := context.WithTimeout(ps.ctx, peerTimeout)
		defer cancel()
		ps.copied = ps.Copied(ctx)
	}
	return ps.copied(id)
}

// fetch reads as a consumer does, which any replica serves, and only with what is committed.
func (ps *peers) fetch(broker int32, p *replica.Partition, offset int64) (batches []byte, aborted []commitlog.AbortedTransaction, err error) {
	id := p.ID()
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = id.Partition, offset, 4<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Topics = 16, []kmsg.FetchRequestTopic{{TopicID: id.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	req.ReplicaState.ID = replica.RepairingReplica
	if offset < p.Log().LastStableOffset() {
		req.IsolationLevel = 1 // read_committed, which lists the aborted transactions
	}
	resp, err := ps.request(broker, req)
	if err != nil {
		return nil, nil, err
	}
	topics := resp.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return nil, nil, fmt.Errorf("broker %d leaves the partition out of its answer", broker)
	}
	answer := topics[0].Partitions[0]
	if answer.ErrorCode != 0 {
		return nil, nil, fmt.Errorf("broker %d answers %s", broker, kerr.TypedErrorForCode(answer.ErrorCode).Message)
	}
	for _, t := range answer.AbortedTransactions {
		aborted = append(aborted, commitlog.AbortedTransaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset})
	}
	return answer.RecordBatches, aborted, nil
}
