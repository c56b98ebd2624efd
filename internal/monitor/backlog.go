package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// BacklogKey is the request by which a group's coordinator asks a leader what lies after some commits. Its body is
// a list of Questions, and the reply's a list of Backlogs beside it.
const BacklogKey = 10231

const (
	questionsPerRequest = 1000 // at most 52 bytes each, within the request's frame limit
	leaderPatience      = 5 * time.Second
)

// Place is an offset in a partition.
type Place struct {
	TopicID   protocol.UUID `cbor:"1,keyasint"`
	Partition int32         `cbor:"2,keyasint"`
	Offset    int64         `cbor:"3,keyasint"`
}

// Question asks for the Backlog after a Place.
type Question struct {
	Place Place `cbor:"1,keyasint"`
	// OldestMs is from an earlier answer. It spares the leader a read of its disk for a group that stands still.
	OldestMs *int64 `cbor:"2,keyasint,omitempty"`
}

// Backlog is what lies after a Place.
type Backlog struct {
	// EndOffset is the high watermark, or -1 from a broker that does not lead the partition.
	EndOffset int64 `cbor:"1,keyasint"`
	// OldestMs is the timestamp of the first record, if there is any.
	OldestMs *int64 `cbor:"2,keyasint,omitempty"`
}

// Backlogs answers for the partitions that this broker leads.
func Backlogs(replicas *replica.Set, questions []Question) []Backlog {
	answers := make([]Backlog, len(questions))
	for i, q := range questions {
		answers[i].EndOffset = -1
		p, err := replicas.Find(replicas.Image().TopicByID(q.Place.TopicID), q.Place.Partition)
		if err != nil || !p.IsLeader() {
			continue
		}
		answers[i] = Backlog{EndOffset: p.Log().HighWatermark(), OldestMs: q.OldestMs}
		if q.OldestMs != nil && q.Place.Offset >= p.Log().StartOffset() {
			continue
		}
		answers[i].OldestMs = nil
		if at, ok := p.TimeAt(q.Place.Offset); ok {
			answers[i].OldestMs = new(at.UnixMilli())
		}
	}
	return answers
}

// leaders puts questions to the partitions' leaders. It is not safe for concurrent use.
type leaders struct {
	Options
	clients map[int32]*wire.Client
	known   map[Place]Backlog
}

func newLeaders(options Options) *leaders {
	return &leaders{Options: options, clients: map[int32]*wire.Client{}}
}

// ask keeps the last answer for a partition whose leader gives none, so that an outage does not look like catching up.
func (l *leaders) ask(ctx context.Context, image *metadata.Image, places map[Place]bool) (backlogs map[Place]Backlog, isComplete bool) {
	backlogs, isComplete = make(map[Place]Backlog, len(places)), true
	byLeader := map[int32][]Question{}
	for place := range places {
		before, ok := l.known[place]
		if ok {
			backlogs[place] = before
		}
		if leader := image.TopicByID(place.TopicID).Partition(place.Partition).Leader; leader != metadata.NoLeader {
			byLeader[leader] = append(byLeader[leader], Question{Place: place, OldestMs: before.OldestMs})
		}
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for leader, all := range byLeader {
		exchange := l.exchangeWith(image.Broker(leader))
		asking.Go(func() {
			for questions := range slices.Chunk(all, questionsPerRequest) {
				answers := exchange(ctx, questions)
				hasFailed := len(answers) != len(questions)
				mu.Lock()
				for i, answer := range answers {
					if !hasFailed && answer.EndOffset >= 0 {
						backlogs[questions[i].Place] = answer
					}
				}
				isComplete = isComplete && !hasFailed
				if mu.Unlock(); hasFailed || ctx.Err() != nil {
					return
				}
			}
		})
	}
	asking.Wait()
	l.known = backlogs
	return backlogs, isComplete
}

// exchangeWith returns how to ask a broker. A failure gives no answers.
func (l *leaders) exchangeWith(broker *metadata.Broker) func(context.Context, []Question) []Backlog {
	if broker.ID == l.NodeID {
		return func(_ context.Context, questions []Question) []Backlog { return Backlogs(l.Replicas, questions) }
	}
	conn := l.clients[broker.ID]
	if conn == nil || conn.Address() != broker.InterBrokerAddress() {
		if conn != nil {
			conn.Close()
		}
		conn = wire.NewClient(l.Dial, broker.InterBrokerAddress(), "klamm-monitor")
		l.clients[broker.ID] = conn
	}
	return func(ctx context.Context, questions []Question) (answers []Backlog) {
		ctx, cancel := context.WithTimeout(ctx, leaderPatience)
		defer cancel()
		if wire.Exchange(ctx, conn, BacklogKey, questions, &answers) != nil {
			return nil
		}
		return answers
	}
}

func (l *leaders) close() {
	for _, conn := range l.clients {
		conn.Close()
	}
}
