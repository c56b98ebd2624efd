package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

// This file holds a standby's copy of its primary's metadata: what it follows, and what it shows its clients.

// imageHold is how long a request for the image waits for a change.
const imageHold = time.Second

// imageRequest names the entry of the primary's metadata log up to which the asker has it.
type imageRequest struct {
	Have uint64 `cbor:"1,keyasint"`
}

// imageNews leads from the image that the asker has, or from the empty one, to a later. It is zero if there is none.
type imageNews struct {
	From     uint64 `cbor:"1,keyasint"`
	To       uint64 `cbor:"2,keyasint"`
	Since    []byte `cbor:"3,keyasint"`
	Listener string `cbor:"4,keyasint"`
}

func (l *Links) imageSince(ctx context.Context, have uint64, listener string) imageNews {
	if !l.awaitFor(ctx, imageHold, func(image *metadata.Image) bool { return image.Index() > have }) {
		return imageNews{}
	}
	before, after := metadata.Empty(), l.image()
	l.mu.Lock()
	if i := slices.IndexFunc(l.recent, func(image *metadata.Image) bool { return image.Index() == have }); i >= 0 {
		before = l.recent[i]
	}
	l.mu.Unlock()
	return imageNews{From: before.Index(), To: after.Index(), Since: after.Since(before), Listener: listener}
}

// peerImage is the other cluster's metadata, and the listener on which the link reaches its brokers.
type peerImage struct {
	*metadata.Image
	listener string
}

func (r *run) needsPeerImage(image *metadata.Image) bool {
	role := image.Role()
	return (role != metadata.Primary || hasJustSwitched(image)) && role != metadata.FailingOver && role != metadata.Recovering
}

func (r *run) readPeerImage(ctx context.Context) error {
	before := metadata.Empty()
	if peer := r.peer.Load(); peer != nil {
		before = peer.Image
	}
	news, err := imageQuestion.ask(ctx, r.source, r.started, imageRequest{before.Index()})
	if err == nil {
		r.peerHeardMs.Store(time.Now().UnixMilli())
	}
	if err != nil || news.To == 0 {
		r.source.moveOn() // in case that broker is cut off from its controllers
		return err
	}
	if news.From == 0 {
		before = metadata.Empty()
	}
	after, err := before.Advance(news.To, news.Since)
	if err != nil {
		r.peer.Store(nil)
		return fmt.Errorf("%w; upgrade the standby first", err)
	}
	r.peer.Store(&peerImage{after, news.Listener})
	r.source.learn(addressesOf(after, news.Listener))
	r.member.Recheck()
	r.copier.lose()
	return nil
}

// primary returns the peer's image, if it shows a primary that this cluster's clients should go to.
func (l *Links) primary(own *metadata.Image) *peerImage {
	peer := l.peer.Load()
	if peer == nil || peer.StandbyLink() == nil || generationOf(peer.Image) < generationOf(own) || !takesReads(peer.Role()) {
		return nil
	}
	return peer
}

func takesReads(role metadata.Role) bool {
	return role == metadata.Primary || role == metadata.Yielding
}

var errNoPrimary = errors.New("the primary has not been heard from")

// clientHold is how long a client's request waits for a pair to have a primary. Held, it sees a switchover as one
// election; refused at once, it would back off for longer than that takes.
const clientHold = 2 * time.Second

// OwnView is View where that is this cluster's image and takes no wait, and otherwise nil.
func (l *Links) OwnView() *metadata.Image {
	if own := l.Replicas.Image(); own.Role() == metadata.Primary && !l.isHeld.Load() {
		return own
	}
	return nil
}

// View returns the image to show clients: this cluster's or, on a standby, its primary's. It is nil where no primary
// is known, since this cluster's own leader epochs could make a client ignore the primary's for good.
func (l *Links) View(ctx context.Context) *metadata.Image {
	if own := l.OwnView(); own != nil {
		return own
	}
	var view *metadata.Image
	l.awaitFor(ctx, clientHold, func(own *metadata.Image) bool {
		if view = own; !takesReads(own.Role()) {
			view = nil
			if peer := l.primary(own); peer != nil {
				view = peer.Image
			}
		}
		return view != nil && view.Role() == metadata.Primary && !l.isHeld.Load()
	})
	return view
}

// hasJustSwitched holds for longer than the 15 minutes for which librdkafka keeps a coordinator that it does not use.
func hasJustSwitched(own *metadata.Image) bool {
	link := own.StandbyLink()
	return link != nil && time.Since(time.UnixMilli(link.Pair.SinceMs)) < 20*time.Minute
}

// OtherSide returns, for a while after a change of roles, the image of the cluster that a view is not of, if that
// cluster answers. It is nil otherwise.
func (l *Links) OtherSide(view *metadata.Image) *metadata.Image {
	own, peer := l.Replicas.Image(), l.peer.Load()
	switch {
	case !hasJustSwitched(own):
		return nil
	case view.ClusterID() != own.ClusterID():
		return own
	case peer != nil && time.Since(time.UnixMilli(l.peerHeardMs.Load())) < 2*(imageHold+firstPatience):
		return peer.Image
	}
	return nil
}

// DialPrimary connects to a broker of a standby's primary, as the link does.
func (l *Links) DialPrimary(ctx context.Context) (socket net.Conn, err error) {
	own := l.image()
	peer := l.primary(own)
	if peer == nil || own.StandbyLink() == nil {
		return nil, errNoPrimary
	}
	r, err := l.runOf(ctx, own.StandbyLink().Name)
	if err != nil {
		return nil, err
	}
	err = errNoPrimary
	for b := range peer.Brokers() {
		if endpoint, ok := b.Endpoint(peer.listener); ok && b.Active() && err != nil {
			socket, err = r.source.dial(ctx, endpoint.Address())
		}
	}
	return socket, err
}
