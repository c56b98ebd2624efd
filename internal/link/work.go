package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds how a broker has the others of its cluster work on the partitions that they hold. The
// bodies of all the requests of links are sent with their fields' names, so those must not change.

// The private requests between brokers: of one cluster, and of the two of a pair.
const (
	WorkKey = wire.FirstPrivateKey + 202 + iota
	PeerKey
)

const (
	workTimeout = 30 * time.Second
	// pollInterval is how often a wait for the partitions of all brokers asks again.
	pollInterval = 10 * time.Millisecond
	readBytes    = 4 << 20
)

// The tasks.
const (
	standingsTask    = "standings"
	compactedTask    = "compacted standings"
	statusTask       = "status"
	acceptLossTask   = "accept loss"
	copyOffsetsTask  = "copy offsets"
	readTask         = "read"
	appendTask       = "append"
	transactionsTask = "transactions"
	markersTask      = "markers"
	amendTask        = "amend"
	tailsTask        = "tails"
	cutTask          = "cut"
	syncTask         = "sync"
)

type workRequest struct {
	Task string
	// Index is the entry of the metadata that the asker has, and that the worker waits for.
	Index uint64
	// A task is refused unless the cluster still has this role and generation.
	Role       metadata.Role
	Generation int64
	Body       cbor.RawMessage
}

type nothing struct{}

// ServeWork answers a request with WorkKey.
func (l *Links) ServeWork(ctx context.Context, private *wire.Private) *wire.Private {
	return answer(private, func(req workRequest) (any, error) { return l.work(ctx, req) })
}

// answer decodes a private request, and wraps the reply.
func answer[Q any](private *wire.Private, handle func(Q) (any, error)) *wire.Private {
	var reply admin.PrivateReply[any]
	var err error
	if reply.Body, err = with(private.Body, handle); err != nil {
		reply = admin.PrivateReply[any]{Code: protocol.Code(err), Message: err.Error()}
	}
	return quorum.Reply(private, reply)
}

// with calls handle with a decoded body.
func with[Q, R any](body []byte, handle func(Q) (R, error)) (any, error) {
	var req Q
	if err := quorum.Decode(body, &req); err != nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "%v", err)
	}
	return handle(req)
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
	if req.Task != statusTask && (w.image.Role() != req.Role || generationOf(w.image) != req.Generation) {
		return nil, fmt.Errorf("the cluster has moved on, and is %s", w.image.Role())
	}
	switch req.Task {
	case standingsTask:
		return with(req.Body, w.standings)
	case compactedTask:
		return with(req.Body, w.compacted)
	case statusTask:
		return with(req.Body, w.status)
	case acceptLossTask:
		return with(req.Body, w.acceptLoss)
	case copyOffsetsTask:
		return with(req.Body, w.copyOffsets)
	case readTask:
		return with(req.Body, w.read)
	case appendTask:
		return with(req.Body, w.appendTail)
	case transactionsTask:
		return with(req.Body, w.transactions)
	case markersTask:
		return with(req.Body, w.writeMarkers)
	case amendTask:
		return with(req.Body, w.amend)
	case tailsTask:
		return with(req.Body, w.tails)
	case cutTask:
		return with(req.Body, w.cut)
	case syncTask:
		return with(req.Body, w.sync)
	}
	return nil, protocol.Errorf(kerr.UnsupportedVersion, "This broker does not know the task %q.", req.Task)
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

// ask has one broker of the image do a task. It gives up when that broker is fenced.
func ask[R any](ctx context.Context, l *Links, image *metadata.Image, id int32, task string, body any) (result R, err error) {
	broker := image.Broker(id)
	if broker == nil || broker.Fenced {
		return result, errors.New("a partition has no leader")
	}
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		_ = l.member.AwaitImage(ctx, func(image *metadata.Image) bool { return image.Broker(id) == nil || image.Broker(id).Fenced })
		cancel()
	})
	req := workRequest{Task: task, Index: image.Index(), Role: image.Role(), Generation: generationOf(image), Body: quorum.Encode(body)}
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

// askAll has every broker that is not fenced do a task, and returns the results of those that succeed.
func askAll[R any](ctx context.Context, l *Links, image *metadata.Image, task string, body any) (results []R, err error) {
	var mu sync.Mutex
	brokers := slices.DeleteFunc(slices.Collect(image.Brokers()), func(b *metadata.Broker) bool { return b.Fenced })
	flow.InParallel(parallelism, brokers, func(_ int, b *metadata.Broker) {
		result, failure := ask[R](ctx, l, image, b.ID, task, body)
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

func idsOf(topics []*metadata.Topic) []protocol.UUID {
	ids := make([]protocol.UUID, len(topics))
	for i, t := range topics {
		ids[i] = t.ID
	}
	return ids
}

// standing is a partition's, from its leader.
type standing struct {
	ID protocol.PartitionID
	replica.Standing
}

type standings map[protocol.PartitionID]replica.Standing

func (w worker) standings(topics []protocol.UUID) (all []standing, _ error) {
	for _, p := range w.led(topics...) {
		if s, err := p.Standing(); err == nil {
			all = append(all, standing{p.ID(), s})
		}
	}
	return all, nil
}

// standingsOf leaves out the partitions whose leaders do not answer.
func (l *Links) standingsOf(ctx context.Context, image *metadata.Image, topics []*metadata.Topic) standings {
	results, _ := askAll[[]standing](ctx, l, image, standingsTask, idsOf(topics))
	all := standings{}
	for _, s := range slices.Concat(results...) {
		all[s.ID] = s.Standing
	}
	return all
}

// check returns the first objection to a partition of the topics.
func (all standings) check(topics []*metadata.Topic, object func(protocol.PartitionID, replica.Standing) error) error {
	for _, t := range topics {
		for index := range t.NumPartitions() {
			id, err := protocol.PartitionID{TopicID: t.ID, Partition: index}, errors.New("it has no leader")
			if s, ok := all[id]; ok {
				err = object(id, s)
			}
			if err != nil {
				return fmt.Errorf("%s-%d: %w", t.Name, index, err)
			}
		}
	}
	return nil
}

func isSettled(_ protocol.PartitionID, s replica.Standing) error {
	if !s.IsSettled {
		return errors.New("its replicas are not in sync")
	}
	return nil
}

// awaitStandings asks until there is no objection, or for a while at most. It returns the last answers either way.
func (l *Links) awaitStandings(ctx context.Context, limit time.Duration, topics []*metadata.Topic, object func(protocol.PartitionID, replica.Standing) error) (standings, error) {
	for deadline := time.Now().Add(limit); ; {
		began := time.Now()
		all := l.standingsOf(ctx, l.image(), topics)
		err := all.check(topics, object)
		if err == nil || time.Now().After(deadline) || !flow.Pause(ctx, max(pollInterval, min(time.Since(began), maxRetryPause))) {
			return all, err
		}
	}
}

// syncCopies makes every replica durable, so that a power cut takes nothing that a step has counted on. The leaders'
// would not do: one that fails first, or is back first, has left the ISR by the time that the logs are compared.
func (l *Links) syncCopies(ctx context.Context) error {
	_, err := askAll[nothing](ctx, l, l.image(), syncTask, nothing{})
	return err
}

func (w worker) sync(nothing) (nothing, error) {
	held := slices.Collect(w.Replicas.All())
	errs := make([]error, len(held))
	flow.InParallel(parallelism, held, func(i int, p *replica.Partition) {
		// A follower whose disk has failed is out of service, so nothing counts on it.
		if err := p.Log().Sync(); err != nil && (p.IsLeader() || vfs.IsShortage(err)) {
			errs[i] = err
		}
	})
	return nothing{}, cmp.Or(errs...)
}

// readRequest asks a partition's leader for committed batches, from its start if that is higher than Offset.
type readRequest struct {
	ID     protocol.PartitionID
	Offset int64
}

func (w worker) read(req readRequest) (read admin.LogRead, err error) {
	p, err := w.find(req.ID)
	if err != nil {
		return read, err
	}
	s, err := p.Standing()
	if err != nil {
		return read, err
	}
	from := min(max(req.Offset, s.Start), s.End)
	read.From = from
	found, err := p.Log().Read(commitlog.ReadRequest{Offset: from, Limit: s.Committed.Offset, MaxBytes: readBytes, AtLeastOne: true})
	if err != nil || found.Size() == 0 {
		return read, err
	}
	aborted, err := p.Log().Aborted(from, found.NextOffset())
	if err != nil {
		return read, err
	}
	for _, t := range aborted {
		read.Uncommitted = append(read.Uncommitted, admin.UncommittedTransaction(t))
	}
	for _, open := range p.Log().OpenTransactions() {
		read.Uncommitted = append(read.Uncommitted, admin.UncommittedTransaction{ProducerID: open.ID, FirstOffset: open.TransactionStart})
	}
	read.Batches, err = found.AppendTo(nil)
	return read, err
}

func (l *Links) readLog(ctx context.Context, id protocol.PartitionID, offset int64) (admin.LogRead, error) {
	return askLeader[admin.LogRead](ctx, l, id, readTask, readRequest{id, offset})
}

func askLeader[R any](ctx context.Context, l *Links, id protocol.PartitionID, task string, body any) (result R, err error) {
	image := l.image()
	t := image.TopicByID(id.TopicID)
	if t == nil || t.Partition(id.Partition) == nil {
		return result, kerr.UnknownTopicOrPartition
	}
	return ask[R](ctx, l, image, t.Partition(id.Partition).Leader, task, body)
}
