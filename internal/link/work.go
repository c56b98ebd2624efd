package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds how a broker has the others of its cluster work on the partitions that they hold.

const workTimeout = 30 * time.Second

// task is a kind of work, from a Q to an R. Its name is sent.
type task[Q, R any] struct {
	name string
	do   func(worker, Q) (R, error)
}

var (
	standingsTask    = newTask("standings", worker.standings)
	compactedTask    = newTask("compacted standings", worker.compacted)
	statusTask       = newTask("status", worker.status)
	acceptLossTask   = newTask("accept loss", worker.acceptLoss)
	copyOffsetsTask  = newTask("copy offsets", worker.copyOffsets)
	readTask         = newTask("read", worker.read)
	appendTask       = newTask("append", worker.appendTail)
	transactionsTask = newTask("transactions", worker.transactions)
	markersTask      = newTask("markers", worker.writeMarkers)
	amendTask        = newTask("amend", worker.amend)
	tailsTask        = newTask("tails", worker.tails)
	cutTask          = newTask("cut", worker.cut)
	syncTask         = newTask("sync", worker.sync)
)

// tasks holds them all by name.
var tasks = map[string]interface {
	serve(w worker, body []byte) (any, error)
}{}

func newTask[Q, R any](name string, do func(worker, Q) (R, error)) task[Q, R] {
	t := task[Q, R]{name, do}
	tasks[name] = t
	return t
}

func (t task[Q, R]) serve(w worker, body []byte) (any, error) {
	return with(body, func(req Q) (R, error) { return t.do(w, req) })
}

type workRequest struct {
	Task string `cbor:"1,keyasint"`
	// Index is the entry of the metadata that the asker has, and that the worker waits for.
	Index uint64 `cbor:"2,keyasint"`
	// A task is refused unless the cluster still has this role and generation.
	Role       metadata.Role   `cbor:"3,keyasint"`
	Generation int64           `cbor:"4,keyasint"`
	Body       cbor.RawMessage `cbor:"5,keyasint"`
}

// ServeWork answers a request with WorkKey.
func (l *Links) ServeWork(ctx context.Context, private *wire.Private) *wire.Private {
	return answer(private, func(req workRequest) (any, error) { return l.work(ctx, req) })
}

func generationOf(image *metadata.Image) int64 {
	if link := image.StandbyLink(); link != nil {
		return link.Pair.Generation
	}
	return 0
}

func (l *Links) work(ctx context.Context, req workRequest) (any, error) {
	if err := l.member.AwaitImage(ctx, func(image *metadata.Image) bool { return image.Index() >= req.Index }); err != nil {
		return nil, err
	}
	w := worker{l, ctx, l.image()}
	if req.Task != statusTask.name && (w.image.Role() != req.Role || generationOf(w.image) != req.Generation) {
		return nil, fmt.Errorf("the cluster has moved on, and is %s", w.image.Role())
	}
	if tasks[req.Task] == nil {
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "This broker does not know the task %q.", req.Task)
	}
	return tasks[req.Task].serve(w, req.Body)
}

// worker is this broker at one task.
type worker struct {
	*Links
	ctx   context.Context
	image *metadata.Image
}

// led returns the partitions of some topics that this broker leads.
func (w worker) led(topics ...protocol.UUID) (led []*replica.Partition) {
	for _, id := range topics {
		if t := w.image.TopicByID(id); t != nil {
			for index, described := range t.Partitions() {
				if p, err := w.Replicas.Find(t, index); err == nil && described.Leader == w.NodeID {
					led = append(led, p)
				}
			}
		}
	}
	return led
}

func (w worker) find(id protocol.PartitionID) (*replica.Partition, error) {
	return w.Replicas.Find(w.image.TopicByID(id.TopicID), id.Partition)
}

// bound ends a task in time, but for amend. That reads whole logs, and would begin again with each try.
func (t task[Q, R]) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if t.name == amendTask.name {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, workTimeout)
}

// ask has one broker of the image do the task. It gives up when that broker is fenced.
func (t task[Q, R]) ask(ctx context.Context, l *Links, image *metadata.Image, id int32, body Q) (result R, err error) {
	broker := image.Broker(id)
	if broker == nil || broker.Fenced {
		return result, errors.New("a partition has no leader")
	}
	ctx, cancel := t.bound(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		_ = l.member.AwaitImage(ctx, func(image *metadata.Image) bool { return image.Broker(id) == nil || image.Broker(id).Fenced })
		cancel()
	})
	req := workRequest{Task: t.name, Index: image.Index(), Role: image.Role(), Generation: generationOf(image), Body: wire.EncodeCBOR(body)}
	if id == l.NodeID {
		done, err := l.work(ctx, req)
		result, _ = done.(R)
		return result, err
	}
	if result, err = admin.AskPrivate[R](ctx, l.brokers.to(broker.InterBrokerAddress()), WorkKey, req); err != nil {
		err = fmt.Errorf("broker %d: %w", id, err)
	}
	return result, err
}

// askAll has every broker that is not fenced do the task, and returns the results of those that succeed.
func (t task[Q, R]) askAll(ctx context.Context, l *Links, image *metadata.Image, body Q) (results []R, err error) {
	var mu sync.Mutex
	brokers := slices.DeleteFunc(slices.Collect(image.Brokers()), func(b *metadata.Broker) bool { return b.Fenced })
	flow.InParallel(parallelism, brokers, func(_ int, b *metadata.Broker) {
		result, failure := t.ask(ctx, l, image, b.ID, body)
		mu.Lock()
		defer mu.Unlock()
		if failure == nil {
			results = append(results, result)
		} else if err == nil {
			err = failure
		}
	})
	return results, err
}

// askLeader has a partition's leader do the task.
func (t task[Q, R]) askLeader(ctx context.Context, l *Links, id protocol.PartitionID, body Q) (result R, err error) {
	image := l.image()
	topic := image.TopicByID(id.TopicID)
	if topic == nil || topic.Partition(id.Partition) == nil {
		return result, kerr.UnknownTopicOrPartition
	}
	return t.ask(ctx, l, image, topic.Partition(id.Partition).Leader, body)
}

func idsOf(topics []*metadata.Topic) []protocol.UUID {
	ids := make([]protocol.UUID, len(topics))
	for i, t := range topics {
		ids[i] = t.ID
	}
	return ids
}
