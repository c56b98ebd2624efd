package api

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/txn"
	"github.com/klamm-io/klamm/internal/wire"
)

// TransactionsOptions is what transactions need from their node.
type TransactionsOptions struct {
	NodeID   int32
	Replicas *replica.Set
	Groups   *Groups
	Dial     wire.Dialer
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Transactions is a broker's two parts in transactions: as their coordinator, and as the leader of their partitions.
// Where both are on this broker they call each other. Otherwise they send the same messages through couriers.
type Transactions struct {
	TransactionsOptions
	runtime *coordinator.Runtime[*txn.Machine]
	// Additions wait for markers, so the two must not queue for the same connections.
	additions *courier[addition, kmsg.AddPartitionsToTxnResponseTransaction]
	markers   *courier[markerOrder, kmsg.WriteTxnMarkersResponseMarker]

	committed, aborted, orphaned prometheus.Counter

	ctx        context.Context
	cancel     context.CancelFunc
	reconciler sync.WaitGroup
}

// transactionCommitTimeout is how long a coordinator's record, or a marker, may take to be committed. It is shorter
// than courierTimeout, so that a broker which waits on another hears why.
const transactionCommitTimeout = 4 * time.Second

// NewTransactions returns a transaction coordinator that leads no partition yet.
func NewTransactions(options TransactionsOptions) *Transactions {
	t := &Transactions{TransactionsOptions: options}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.additions, t.markers = newCourier(options.Dial, exchangeAdditions), newCourier(options.Dial, exchangeMarkers)
	t.runtime = coordinator.New(coordinator.Options[*txn.Machine]{
		Name: "transaction",
		NewMachine: func() *txn.Machine {
			values := options.Replicas.Settings()
			return txn.New(txn.Settings{
				MaxTimeout: values.Duration("transaction.max.timeout.ms"), IDExpiry: values.Duration("transactional.id.expiration.ms"),
			})
		},
		Settings: func() coordinator.Settings { return coordinator.Settings{CommitTimeout: transactionCommitTimeout} },
		Send:     t.sendMarkers,
		Logger:   options.Logger,
		Metrics:  options.Metrics,
	})
	t.registerMetrics()
	return t
}

// Lead makes this broker the coordinator of the ids in one partition of __transaction_state.
func (t *Transactions) Lead(index int32, partition coordinator.Partition, leaderEpoch int32) {
	t.runtime.Lead(index, partition, leaderEpoch)
}

// Resign undoes Lead.
func (t *Transactions) Resign(index int32) { t.runtime.Resign(index) }

// Close resigns every partition, and ends the work in the background.
func (t *Transactions) Close() {
	t.cancel()
	t.reconciler.Wait()
	t.runtime.Close()
	t.additions.close()
	t.markers.close()
}

// partitionOf returns the partition that holds an id and its leader, or -1 for both before there is any.
func (t *Transactions) partitionOf(id string) (index, leader int32) {
	topic := t.Replicas.Image().Topic(protocol.TransactionTopic)
	if topic == nil {
		return -1, metadata.NoLeader
	}
	index = coordinator.PartitionFor(id, topic.NumPartitions())
	return index, topic.Partition(index).Leader
}

// ask runs an event on the machine that holds an id. The result's error is the coordinator's, or else the event's.
func (t *Transactions) ask(ctx context.Context, id string, event func(*txn.Machine, *coordinator.Step, txn.Reply)) txn.Result {
	index, _ := t.partitionOf(id)
	result, err := coordinator.Await(ctx, t.runtime, index, event)
	if err != nil {
		return txn.Result{Producer: txn.NoProducer, Err: err}
	}
	return result
}

// producerErrorCode is coordinatorErrorCode for a request that has PRODUCER_FENCED only from some version on.
func producerErrorCode(err error, version, fencedFromVersion int16) int16 {
	if version < fencedFromVersion && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return coordinatorErrorCode(err)
}
