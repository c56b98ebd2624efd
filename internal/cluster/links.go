package cluster

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
)

// ChangeLink has the controller make a change, and returns once this broker's image holds it.
func (m *Member) ChangeLink(ctx context.Context, req controller.LinkChange) (controller.LinkOutcome, error) {
	outcome, err := ask[controller.LinkOutcome](ctx, m, changeLinkKey, req)
	if err != nil {
		return outcome, err
	}
	return outcome, m.AwaitImage(ctx, func(image *metadata.Image) bool { return image.Index() >= outcome.Index })
}

// AwaitImage waits until the broker has applied an image of which done reports true.
func (m *Member) AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error {
	return m.await(ctx, func() bool { return done(m.Image()) })
}

// Recheck has every AwaitImage ask its done again, for one that also looks at something else.
func (m *Member) Recheck() { m.applied.notify() }

func (t *term) changeLink(ctx context.Context, req controller.LinkChange) (controller.LinkOutcome, error) {
	var outcome controller.LinkOutcome
	if err := submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (decision controller.Decision, err error) {
		decision, outcome, err = core.ChangeLink(image, req, time.Now())
		return decision, err
	}); err != nil {
		return controller.LinkOutcome{}, err
	}
	outcome.Index = t.c.Image().Index()
	if req.Raise == nil && req.Follow == nil { // what an operator has asked for shows through any broker
		t.spread(ctx)
	}
	return outcome, nil
}
