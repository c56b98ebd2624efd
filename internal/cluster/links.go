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

func (t *term) changeLink(ctx context.Context, req controller.LinkChange) (controller.LinkOutcome, error) {
	outcome, err := submitFor(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, controller.LinkOutcome, error) {
		return core.ChangeLink(image, req, time.Now())
	})
	if err != nil {
		return controller.LinkOutcome{}, err
	}
	outcome.Index = t.c.Image().Index()
	if req.Raise == nil && req.Follow == nil { // what an operator has asked for shows through any broker
		t.spread(ctx)
	}
	return outcome, nil
}
