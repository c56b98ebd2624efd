package link

import (
	"context"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds the requests between the two clusters of a pair.

// The questions.
const (
	helloQuestion  = "hello"
	joinQuestion   = "join"
	imageQuestion  = "image"
	endsQuestion   = "ends"
	yieldQuestion  = "yield"
	demoteQuestion = "demote"
	copiedQuestion = "copied"
)

type peerRequest struct {
	Question string
	// To is the id of the cluster that is meant, or empty while that is not known.
	To string
	// Link is the id that the link has on both sides. Hello and join need none.
	Link protocol.UUID
	Body cbor.RawMessage
}

// hello is what a cluster says of itself.
type hello struct {
	ClusterID, PublicID string
	Brokers             []int32
	// Addresses are those of its unfenced brokers on the listener that was asked.
	Addresses []string
	// Link is its standby link, if it has one, without the client's properties.
	Link *metadata.Link
}

// ServePeer answers a request with PeerKey that came in on the named listener.
func (l *Links) ServePeer(ctx context.Context, listener string, private *wire.Private) *wire.Private {
	return answer(private, func(req peerRequest) (any, error) {
		image := l.image()
		switch link := image.StandbyLink(); {
		case req.To != "" && req.To != image.ClusterID().String():
			return nil, protocol.Errorf(kerr.InconsistentClusterID, "The link's address leads to cluster %s, and not to its peer, %s.", image.ClusterID(), req.To)
		case req.Question == helloQuestion:
			return helloOf(image, listener), nil
		case req.Question == joinQuestion:
			return with(req.Body, func(link metadata.Link) (controller.LinkOutcome, error) {
				return l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: &controller.NewLink{Link: link}})
			})
		case link == nil || link.ID != req.Link:
			return nil, errUnlinked
		}
		r, err := l.runOf(ctx, image.StandbyLink().Name)
		if err != nil {
			return nil, err
		}
		switch req.Question {
		case imageQuestion:
			return with(req.Body, func(have uint64) (imageNews, error) { return l.imageSince(ctx, have, listener), nil })
		case endsQuestion:
			return r.ends(ctx)
		case copiedQuestion:
			return r.copied(ctx)
		case yieldQuestion:
			return with(req.Body, func(step controller.PairStep) (primaryEnds, error) { return r.yield(ctx, step) })
		case demoteQuestion:
			return with(req.Body, func(step controller.PairStep) (nothing, error) {
				step.From, step.To = metadata.Yielding, metadata.Standby
				_, err := r.change(ctx, controller.LinkChange{Step: &step})
				return nothing{}, err
			})
		}
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "This broker does not know the question %q.", req.Question)
	})
}

var errUnlinked = protocol.Errorf(kerr.ResourceNotFound, "The link has been deleted at its other end.")

func helloOf(image *metadata.Image, listener string) hello {
	h := hello{ClusterID: image.ClusterID().String(), PublicID: image.PublicClusterID(), Addresses: addressesOf(image, listener)}
	for b := range image.Brokers() {
		h.Brokers = append(h.Brokers, b.ID)
	}
	if link := image.StandbyLink(); link != nil {
		h.Link = &metadata.Link{Name: link.Name, ID: link.ID, SourceID: link.SourceID, Pair: link.Pair}
	}
	return h
}

func addressesOf(image *metadata.Image, listener string) (addresses []string) {
	for b := range image.Brokers() {
		if endpoint, ok := b.Endpoint(listener); ok && !b.Fenced {
			addresses = append(addresses, endpoint.Address())
		}
	}
	return addresses
}

// askPeer puts a question to any broker of the other cluster, which may take extra time over it.
func askPeer[R any](ctx context.Context, s *source, link *metadata.Link, extra time.Duration, question string, body any) (result R, err error) {
	req := peerRequest{Question: question, To: link.SourceID, Link: link.ID, Body: quorum.Encode(body)}
	err = s.any(ctx, extra, func(ctx context.Context, broker kmsg.Requestor) (err error) {
		result, err = admin.AskPrivate[R](ctx, broker, PeerKey, req)
		return err
	})
	return result, err
}

// greet returns the peer's side of the link.
func (r *run) greet(ctx context.Context) (hello, error) {
	h, err := askPeer[hello](ctx, r.source, r.started, 0, helloQuestion, nil)
	if err == nil && (h.Link == nil || h.Link.ID != r.started.ID) {
		err = errUnlinked
	}
	if err == nil {
		r.source.learn(h.Addresses)
	}
	return h, err
}
