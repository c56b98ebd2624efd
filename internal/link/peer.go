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
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds the requests between the two clusters of a pair.

// question is one that takes a Q and is answered with an R. Its name is sent.
type question[Q, R any] struct {
	name string
	// extra is the time that the peer may take over it, beyond the usual patience.
	extra time.Duration
}

var (
	helloQuestion  = question[nothing, hello]{"hello", 0}
	joinQuestion   = question[metadata.Link, controller.LinkOutcome]{"join", changeTimeout}
	imageQuestion  = question[imageRequest, imageNews]{"image", imageHold}
	endsQuestion   = question[nothing, primaryEnds]{"ends", settleWait}
	yieldQuestion  = question[attempt, primaryEnds]{"yield", changeTimeout / 3}
	demoteQuestion = question[attempt, nothing]{"demote", changeTimeout / 3}
	copiedQuestion = question[nothing, []standing]{"copied", 0}
)

type peerRequest struct {
	Question string `cbor:"1,keyasint"`
	// To is the id of the cluster that is meant, or empty while that is not known.
	To string `cbor:"2,keyasint,omitempty"`
	// Link is the id that the link has on both sides. Hello and join need none.
	Link protocol.UUID   `cbor:"3,keyasint"`
	Body cbor.RawMessage `cbor:"4,keyasint"`
}

// hello is what a cluster says of itself.
type hello struct {
	ClusterID string  `cbor:"1,keyasint"`
	PublicID  string  `cbor:"2,keyasint"`
	Brokers   []int32 `cbor:"3,keyasint"`
	// Addresses are those of its unfenced brokers on the listener that was asked.
	Addresses []string `cbor:"4,keyasint,omitempty"`
	// Link is its standby link, if it has one, without the client's properties.
	Link *metadata.Link `cbor:"5,keyasint,omitempty"`
}

// ServePeer answers a request with PeerKey that came in on the named listener.
func (l *Links) ServePeer(ctx context.Context, listener string, private *wire.Private) *wire.Private {
	return answer(private, func(req peerRequest) (any, error) {
		image := l.image()
		switch link := image.StandbyLink(); {
		case req.To != "" && req.To != image.ClusterID().String():
			return nil, protocol.Errorf(kerr.InconsistentClusterID, "The link's address leads to cluster %s, and not to its peer, %s.", image.ClusterID(), req.To)
		case req.Question == helloQuestion.name:
			return helloOf(image, listener), nil
		case req.Question == joinQuestion.name:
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
		case imageQuestion.name:
			return with(req.Body, func(req imageRequest) (imageNews, error) { return l.imageSince(ctx, req.Have, listener), nil })
		case endsQuestion.name:
			return r.ends(ctx)
		case copiedQuestion.name:
			return r.copied(ctx)
		case yieldQuestion.name:
			return with(req.Body, func(a attempt) (primaryEnds, error) { return r.yield(ctx, a) })
		case demoteQuestion.name:
			return with(req.Body, func(a attempt) (nothing, error) {
				return nothing{}, r.obeyPeer(ctx, a, metadata.Yielding, metadata.Standby)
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

// ask puts the question to any broker of the other cluster.
func (q question[Q, R]) ask(ctx context.Context, s *source, link *metadata.Link, body Q) (result R, err error) {
	req := peerRequest{Question: q.name, To: link.SourceID, Link: link.ID, Body: wire.EncodeCBOR(body)}
	err = s.any(ctx, q.extra, func(ctx context.Context, broker kmsg.Requestor) (err error) {
		result, err = admin.AskPrivate[R](ctx, broker, PeerKey, req)
		return err
	})
	return result, err
}

// greet returns the peer's side of the link.
func (r *run) greet(ctx context.Context) (hello, error) {
	h, err := helloQuestion.ask(ctx, r.source, r.started, nothing{})
	if err == nil && (h.Link == nil || h.Link.ID != r.started.ID) {
		err = errUnlinked
	}
	if err == nil {
		r.source.learn(h.Addresses)
	}
	return h, err
}
