// Package cluster runs the controller on the quorum, and joins a broker to it: registration, heartbeats, the
// metadata feed and forwarding. docs/formats.md gives the requests between the two.
package cluster

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	registerKey = wire.FirstPrivateKey + 2 + iota
	heartbeatKey
	feedKey
	forwardKey
	producerIDsKey
	internalTopicKey
	handOverKey
	// BackupKey is the one private request that a client may send. A broker passes it to Member.Forward.
	BackupKey
	placeKey
	changeLinkKey
)

// PrivateAPI is a request of Klamm's own.
type PrivateAPI struct {
	Key, MaxVersion int16
	Name            string
	MaxFrameBytes   int
}

// PrivateAPIs lists what the controller listener must route to Controller.Serve.
var PrivateAPIs = []PrivateAPI{
	{Key: quorum.RaftKey, Name: "KlammRaft", MaxFrameBytes: 1 << 30},
	{Key: quorum.HelloKey, Name: "KlammHello", MaxFrameBytes: 64 << 10},
	{Key: registerKey, Name: "KlammRegister", MaxFrameBytes: 64 << 20},
	{Key: heartbeatKey, Name: "KlammHeartbeat", MaxFrameBytes: 64 << 20},
	{Key: feedKey, Name: "KlammFeed", MaxFrameBytes: 1 << 10},
	{Key: forwardKey, Name: "KlammForward", MaxFrameBytes: 64 << 20},
	{Key: producerIDsKey, Name: "KlammProducerIDs", MaxFrameBytes: 1 << 10},
	{Key: internalTopicKey, Name: "KlammInternalTopic", MaxFrameBytes: 64 << 10},
	{Key: handOverKey, Name: "KlammHandOver", MaxFrameBytes: 1 << 10},
	{Key: BackupKey, Name: "KlammBackup", MaxFrameBytes: 1 << 10},
	{Key: placeKey, Name: "KlammPlace", MaxFrameBytes: 1 << 10},
	{Key: changeLinkKey, Name: "KlammChangeLink", MaxFrameBytes: 256 << 20},
}

// request wraps all that is sent to the active controller. An id that is zero is not checked.
type request[T any] struct {
	ClusterID protocol.UUID `cbor:"1,keyasint"`
	QuorumID  protocol.UUID `cbor:"2,keyasint"`
	Body      T             `cbor:"3,keyasint"`
}

type reply[T any] struct {
	Code    int16  `cbor:"1,keyasint,omitempty"`
	Message string `cbor:"2,keyasint,omitempty"`
	// Leader comes with NOT_CONTROLLER: the address to try instead, if one is known.
	Leader string `cbor:"3,keyasint,omitempty"`
	// Term is the active controller's.
	Term uint64 `cbor:"4,keyasint,omitempty"`
	Body T      `cbor:"5,keyasint"`
}

func (r *reply[T]) err() error {
	if r.Code == 0 {
		return nil
	}
	return protocol.Errorf(kerr.TypedErrorForCode(r.Code), "%s", r.Message)
}

// Refusal returns the reply to a private request that says only how it ended. Every reply of this package, and any
// other with its error code in field 1 and its message in field 2, can be read from it.
func Refusal(req *wire.Private, err error) *wire.Private {
	var resp refusal
	if err != nil {
		resp = refusal{Code: protocol.Code(err), Message: *protocol.Message(err)}
	}
	return req.Reply(resp)
}

// ReadRefusal returns the error that Refusal was given.
func ReadRefusal(private *wire.Private) error {
	var resp reply[nothing]
	if err := wire.DecodeCBOR(private.Body, &resp); err != nil {
		return err
	}
	return resp.err()
}

type refusal struct {
	Code    int16  `cbor:"1,keyasint,omitempty"`
	Message string `cbor:"2,keyasint,omitempty"`
}

// run names one run of a broker.
type run struct {
	BrokerID    int32 `cbor:"1,keyasint"`
	BrokerEpoch int64 `cbor:"2,keyasint"`
}

type registered struct {
	BrokerEpoch int64         `cbor:"1,keyasint"`
	ClusterID   protocol.UUID `cbor:"2,keyasint"`
	QuorumID    protocol.UUID `cbor:"3,keyasint"`
}

type heartbeatReply struct {
	// Controllers holds the voters' addresses, which may since have become others than the broker's file lists.
	Controllers []string `cbor:"1,keyasint"`
}

type feedRequest struct {
	BrokerID int32 `cbor:"1,keyasint"`
	// Index is the last entry that the broker has applied.
	Index uint64 `cbor:"2,keyasint"`
}

// feedReply is empty if nothing happened while the request waited.
type feedReply struct {
	// Snapshot says that the one entry builds on the empty image.
	Snapshot bool    `cbor:"1,keyasint,omitempty"`
	Entries  []entry `cbor:"2,keyasint,omitempty"`
}

type entry struct {
	Index uint64 `cbor:"1,keyasint"`
	Data  []byte `cbor:"2,keyasint"`
}

// forwarded is a Kafka request without its header. The reply's body is the Kafka reply, likewise.
type forwarded struct {
	Key     int16  `cbor:"1,keyasint"`
	Version int16  `cbor:"2,keyasint"`
	Body    []byte `cbor:"3,keyasint"`
	// ID is the same in every attempt.
	ID protocol.UUID `cbor:"4,keyasint"`
	// Caller is nil if the request is the broker's own.
	Caller *auth.Caller `cbor:"5,keyasint,omitempty"`
}

type nothing struct{}
