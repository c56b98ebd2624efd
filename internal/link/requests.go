package link

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// The private requests between brokers: of one cluster, and of the two of a pair. docs/formats.md gives them.
const (
	WorkKey = wire.FirstPrivateKey + 202 + iota
	PeerKey
)

type nothing struct{}

// answer decodes a private request, and wraps the reply.
func answer[Q any](private *wire.Private, handle func(Q) (any, error)) *wire.Private {
	var reply admin.PrivateReply[any]
	var err error
	if reply.Body, err = with(private.Body, handle); err != nil {
		reply = admin.PrivateReply[any]{Code: protocol.Code(err), Message: err.Error()}
	}
	return private.Reply(reply)
}

// with calls handle with a decoded body.
func with[Q, R any](body []byte, handle func(Q) (R, error)) (any, error) {
	var req Q
	if err := wire.DecodeCBOR(body, &req); err != nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "%v", err)
	}
	return handle(req)
}
