package link

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds the commands that make a link and change it.

func alterationOf(command admin.LinkCommand) *controller.LinkAlteration {
	return &controller.LinkAlteration{
		Source: command.Source, Client: command.Client, Topics: command.Topics, BytesPerSecond: command.BytesPerSecond, CopiesAccess: command.CopiesAccess,
	}
}

func checkLink(link *metadata.Link) error {
	const minBytesPerSecond = 1 << 10
	_, err := matcher(link.Topics)
	switch {
	case err != nil:
		return err
	case link.Source == "":
		return protocol.Errorf(kerr.InvalidRequest, "A link needs a source.")
	case link.BytesPerSecond != 0 && link.BytesPerSecond < minBytesPerSecond:
		return protocol.Errorf(kerr.InvalidRequest, "A link's bandwidth is 0 for no limit, or at least %d bytes a second.", minBytesPerSecond)
	case link.Pair != nil && (link.Topics != "" || link.Prefix != "" || link.CopiesAccess):
		return protocol.Errorf(kerr.InvalidRequest, "A standby link copies everything under its own name, so it takes no --topics, --prefix or --copy-access.")
	}
	return nil
}

func (l *Links) create(ctx context.Context, listener string, command admin.LinkCommand) (report admin.LinkReport, err error) {
	link := alterationOf(command).Apply(metadata.Link{Name: command.Name, ID: protocol.NewUUID(), Prefix: command.Prefix})
	if command.Standby {
		link.Pair = &metadata.Pair{Role: metadata.Standby}
	}
	if err := checkLink(link); err != nil {
		return report, err
	}
	s := l.newSource(link)
	defer s.close()
	if command.Standby {
		return noted("Created link %s. This cluster is now the standby of %s.", link.Name, link.Source), l.createPair(ctx, listener, s, link)
	}
	if link.SourceID, err = s.identify(ctx); err != nil {
		return report, fmt.Errorf("broker %d cannot use the source: %w", l.NodeID, err)
	}
	_, err = l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: &controller.NewLink{Link: *link}})
	return noted("Created link %s.", link.Name), err
}

// createPair makes the primary's side first, which harms nothing if the rest fails, and which a second try takes up.
func (l *Links) createPair(ctx context.Context, listener string, s *source, link *metadata.Link) error {
	peer, err := helloQuestion.ask(ctx, s, link, nothing{})
	if err != nil {
		return fmt.Errorf("broker %d cannot use the source, which for a standby must be Klamm: %w", l.NodeID, err)
	}
	own := helloOf(l.image(), listener)
	if left := peer.Link; left != nil && left.Name == link.Name && left.SourceID == own.ClusterID && own.Link == nil && left.Pair.Role == metadata.Primary {
		link.ID = left.ID
	}
	link.SourceID, link.Pair.PeerBrokers = peer.ClusterID, peer.Brokers
	create := &controller.NewLink{Link: *link, PublicID: peer.PublicID, ValidateOnly: true}
	if _, err := l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: create}); err != nil {
		return err
	}
	reverse := *link
	reverse.Source, reverse.SourceID = strings.Join(own.Addresses, ","), own.ClusterID
	reverse.Pair = &metadata.Pair{Role: metadata.Primary, PeerBrokers: own.Brokers}
	if _, err := joinQuestion.ask(ctx, s, link, reverse); err != nil {
		return fmt.Errorf("the source refuses: %w", err)
	}
	create.ValidateOnly = false
	_, err = l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: create})
	return err
}

// alter makes sure that new addresses or credentials lead to the same cluster, unless it is forced.
func (r *run) alter(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	alteration := alterationOf(command)
	link := alteration.Apply(*r.link())
	if err := checkLink(link); err != nil {
		return report, err
	}
	if (command.Source != nil || command.Client != nil) && !command.Force {
		s := r.newSource(link)
		defer s.close()
		if link.Pair == nil {
			_, err = s.describe(ctx, link.SourceID, []string{})
		} else {
			_, err = helloQuestion.ask(ctx, s, link, nothing{})
		}
		if err != nil {
			return report, fmt.Errorf("broker %d cannot use the source that way, so nothing was changed; --force skips this check: %w", r.NodeID, err)
		}
	}
	_, err = r.change(ctx, controller.LinkChange{Alter: alteration})
	return noted("Altered link %s.", link.Name), err
}
