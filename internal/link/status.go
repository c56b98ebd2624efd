package link

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// brokerStatus is one broker's part of a link's status.
type brokerStatus struct {
	Notes      runNotes          `cbor:"1,keyasint"`
	Partitions []partitionStatus `cbor:"2,keyasint,omitempty"`
}

type partitionStatus struct {
	TopicID protocol.UUID         `cbor:"1,keyasint"`
	Status  admin.MirrorPartition `cbor:"2,keyasint"`
}

func (w worker) status(name string) (s brokerStatus, err error) {
	r, err := w.runOf(w.ctx, name)
	if err != nil {
		return s, err
	}
	r.note(func(n *runNotes) {
		if s.Notes.Problems = maps.Clone(n.Problems); coordinatorOf(w.image) == w.NodeID {
			s.Notes.Skipped, s.Notes.GroupsCopiedMs = n.Skipped, n.GroupsCopiedMs
		}
	})
	now := time.Now()
	for _, p := range r.copier.all() {
		s.Partitions = append(s.Partitions, partitionStatus{p.partition.ID().TopicID, p.status(now)})
	}
	return s, nil
}

// statusWait is how long a status waits for a broker that is silent, and not yet fenced.
const statusWait = 5 * time.Second

// describe gathers a link's status from all brokers.
func (l *Links) describe(ctx context.Context, image *metadata.Image, link *metadata.Link) admin.Link {
	ctx, cancel := context.WithTimeout(ctx, statusWait)
	defer cancel()
	d := admin.Link{
		Name: link.Name, Source: link.Source, SourceID: link.SourceID, Topics: link.Topics, Prefix: link.Prefix,
		BytesPerSecond: link.BytesPerSecond, CopiesAccess: link.CopiesAccess, Mirrors: []admin.Mirror{},
	}
	results, err := statusTask.askAll(ctx, l, image, link.Name)
	if err != nil {
		d.Problems = append(d.Problems, err.Error())
	}
	reported := map[protocol.PartitionID]admin.MirrorPartition{}
	for _, s := range results {
		for work, problem := range s.Notes.Problems {
			d.Problems = append(d.Problems, work+": "+problem)
		}
		if d.GroupsCopiedMs = max(d.GroupsCopiedMs, s.Notes.GroupsCopiedMs); len(s.Notes.Skipped) > 0 {
			d.Skipped = s.Notes.Skipped
		}
		for _, p := range s.Partitions {
			reported[protocol.PartitionID{TopicID: p.TopicID, Partition: p.Status.Partition}] = p.Status
		}
	}
	slices.Sort(d.Problems)
	d.Problems = slices.Compact(d.Problems)
	for t := range image.Topics() {
		if image.LinkOf(t) == link {
			d.Mirrors = append(d.Mirrors, describeMirror(link, t, reported))
		} else if t.Mirror != nil && t.Mirror.Link == link.Name && !t.Mirror.IsFollowing() {
			d.Mirrors = append(d.Mirrors, admin.Mirror{Topic: t.Name, Source: t.Mirror.SourceName, Promoted: true})
		}
	}
	if link.Pair != nil {
		d.Role, d.LastSwitchover, d.Salvage = link.Pair.Role.String(), link.Pair.Failure, l.describeSalvage(ctx, image)
	}
	summarize(&d, link)
	return d
}

func describeMirror(link *metadata.Link, t *metadata.Topic, reported map[protocol.PartitionID]admin.MirrorPartition) admin.Mirror {
	m := admin.Mirror{Topic: t.Name, Source: originalOf(link, t, 0).topic}
	for index := range t.NumPartitions() {
		p, ok := reported[protocol.PartitionID{TopicID: t.ID, Partition: index}]
		if !ok {
			p = admin.MirrorPartition{Partition: index, EndOffset: -1, SourceEndOffset: -1, Problem: "no leader here is copying it"}
		}
		m.Partitions = append(m.Partitions, p)
		m.Add(p.LinkLag)
	}
	return m
}

func summarize(d *admin.Link, link *metadata.Link) {
	var first string
	troubled := 0
	for _, m := range d.Mirrors {
		d.Add(m.LinkLag)
		for _, p := range m.Partitions {
			if p.Halted != "" {
				d.HaltedPartitions++
			} else if p.Problem != "" {
				first, troubled = cmp.Or(first, fmt.Sprintf("%s-%d: %s", m.Topic, p.Partition, p.Problem)), troubled+1
			}
		}
	}
	if troubled > 1 {
		first += fmt.Sprintf(" (and %d more partitions wait)", troubled-1)
	}
	if troubled > 0 {
		d.Problems = append(d.Problems, first)
	}
	switch {
	case link.Paused:
		d.State = "paused"
	case d.HaltedPartitions > 0:
		d.State = "halted"
	case len(d.Problems) > 0:
		d.State = "failing"
	default:
		d.State = "running"
	}
}

func (l *Links) describeSalvage(ctx context.Context, image *metadata.Image) (all []admin.SalvageTopic) {
	topics := controller.SalvageTopics(image)
	if len(topics) == 0 {
		return nil
	}
	found := l.standingsOf(ctx, image, topics)
	for _, t := range topics {
		d := admin.SalvageTopic{
			Topic: t.Name, Of: t.Salvage.Of, IsTail: !t.Salvage.TailOf.IsZero(), Partitions: t.NumPartitions(),
			MadeMs: t.Salvage.MadeMs, ExpiresMs: t.Salvage.ExpiresMs, Config: t.Salvage.Config,
		}
		for index := range t.NumPartitions() {
			s := found[protocol.PartitionID{TopicID: t.ID, Partition: index}]
			d.Offsets += s.End - s.Start
		}
		all = append(all, d)
	}
	return all
}

func (l *Links) status(ctx context.Context, name string) (report admin.LinkReport, err error) {
	image := l.image()
	links := image.Links()
	if name != "" {
		if links = []*metadata.Link{image.Link(name)}; links[0] == nil {
			return report, errNoLink(image, name)
		}
	}
	report.Links = make([]admin.Link, len(links))
	flow.InParallel(parallelism, links, func(i int, link *metadata.Link) {
		report.Links[i] = l.describe(ctx, image, link)
		for j := range report.Links[i].Mirrors {
			if name == "" {
				report.Links[i].Mirrors[j].Partitions = nil
			}
		}
	})
	return report, nil
}
