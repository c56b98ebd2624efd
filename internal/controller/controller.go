// Package controller makes the cluster's decisions: given the image, an event and the time, it returns records
// and a reply. It has no I/O, clock or goroutine, and the same inputs always give the same outputs.
package controller

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Options are the inputs that do not change.
type Options struct {
	// Node holds the controller's static settings.
	Node *config.Node
	// Random gives topic ids and breaks ties in placement.
	Random *rand.Rand
}

// Controller is the soft state of one term as active controller. It has one user at a time. Each decision must
// be given the image that the decision before it produced; if one fails to commit, the Controller is discarded.
type Controller struct {
	node   *config.Node
	static *config.Values
	random *rand.Rand

	sessionTimeout time.Duration
	sessions       map[int32]*session // one for each registered broker
	lastTick       time.Time
	rebalanceAt    time.Time
}

// New starts a term. Every broker gets a whole session to find the new controller.
func New(options Options, image *metadata.Image, now time.Time) *Controller {
	c := &Controller{
		node: options.Node, static: options.Node.Static(), random: options.Random,
		sessions: map[int32]*session{}, lastTick: now, rebalanceAt: now.Add(rebalanceDelay),
	}
	c.sessionTimeout = c.static.Duration("broker.session.timeout.ms")
	for b := range image.Brokers() {
		c.sessions[b.ID] = &session{epoch: b.Epoch, expires: now.Add(c.sessionTimeout)}
	}
	return c
}

// Decision is what an event changes. The reply that comes with it may be sent only once Records are committed,
// all in one entry.
type Decision struct {
	Records []metadata.Record
	// Image is the image with Records applied, as the next entry. Without records it is the one given.
	Image *metadata.Image
	// Notes are for the log, once Records are committed.
	Notes []Note
}

// Note is one line for the log.
type Note struct {
	Level   slog.Level
	Message string
	Args    []any
}

// change gathers one decision. Its reads see the records that it has emitted.
type change struct {
	*metadata.Draft
	c       *Controller
	before  *metadata.Image
	records []metadata.Record
	notes   []Note

	// Events that may touch every partition are counted, and logged once.
	recovered, unclean, lost tally
}

type tally struct {
	count int
	first protocol.TopicPartition
}

func (t *tally) add(topic *metadata.Topic, index int32) {
	if t.count++; t.count == 1 {
		t.first = protocol.TopicPartition{Topic: topic.Name, Partition: index}
	}
}

func (c *Controller) begin(image *metadata.Image) *change {
	return &change{Draft: image.Edit(), c: c, before: image}
}

func (x *change) emit(r metadata.Record) {
	if err := x.Add(r); err != nil {
		panic(fmt.Sprintf("controller: made a record that cannot be replayed: %v", err))
	}
	x.records = append(x.records, r)
}

func (x *change) note(level slog.Level, message string, args ...any) {
	x.notes = append(x.notes, Note{level, message, args})
}

func (x *change) noteTally(t tally, message string) {
	if t.count > 0 {
		x.note(slog.LevelWarn, message, "partitions", t.count, "first", t.first.String())
	}
}

func (x *change) decide() Decision {
	if len(x.records) == 0 {
		return Decision{Image: x.before, Notes: x.notes}
	}
	x.noteTally(x.lost, "replicas are gone from their broker's disks, and are no longer eligible to lead")
	x.noteTally(x.recovered, "no eligible replica had stopped cleanly, so the one with the best log was elected; "+
		"if the machines lost power, records that were not yet synced may be lost")
	x.noteTally(x.unclean, "elected replicas that were not in sync; acknowledged records may be lost")
	return Decision{Records: x.records, Image: x.Finish(x.before.Index() + 1), Notes: x.notes}
}

// decideUnless drops the records of a request that only asks whether it is valid.
func (x *change) decideUnless(validateOnly bool) Decision {
	if validateOnly {
		return Decision{Image: x.before}
	}
	return x.decide()
}

// settings returns the controller's own settings under the cluster's dynamic defaults.
func (x *change) settings() *config.Values {
	if len(x.ClusterConfig()) == 0 {
		return x.c.static
	}
	return x.c.node.Resolve(x.ClusterConfig(), nil)
}

func (c *Controller) newID() protocol.UUID {
	for {
		var id protocol.UUID
		binary.BigEndian.PutUint64(id[:8], c.random.Uint64())
		binary.BigEndian.PutUint64(id[8:], c.random.Uint64())
		if !id.IsZero() && id.String()[0] != '-' {
			return id
		}
	}
}

// outcome returns the code and message that a reply carries for err.
func outcome(err error) (int16, *string) { return protocol.Code(err), protocol.Message(err) }
