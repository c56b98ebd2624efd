package sim

import "time"

// plan is a seed's own mix of cluster, workloads and faults. Each seed leaves much out, so that what is left gets
// its turn: a run with everything in it mostly waits for elections.
type plan struct {
	brokers        int32
	dataPartitions int32
	// isSynced chooses the durability contract of flush.messages=1.
	isSynced bool
	// allowsOneReplica lets min.insync.replicas be 1, and so rules out faults that lose acknowledged records.
	allowsOneReplica bool
	segmentBytes     int64
	skew             time.Duration // the most that a coordinator's clock is off
	latency          time.Duration

	// Each of these happens one time in so many, or with 0 never.
	lossOdds, delayOdds int // of a message
	ambushOdds          int // of a fault just after a write
	compactionOdds      int // of a replica, at each tick
	retentionOdds       int // likewise
	lapseOdds           int // of a client that pauses, crashes or gets a rival

	idempotent, transactional, members int
	pace                               time.Duration // a client's longest rest
	transactionVersions                []int16
	trustsClients                      bool // transaction.partition.verification.enable is false
	hasOldEpochs                       bool // producers start just short of the last epoch
	forgets                            bool // transactional ids and offsets expire within the run
	protocols                          []groupProtocol
	isCooperative                      bool // of classic members
	assignors                          []string
	assignmentInterval                 time.Duration
}

const (
	factor     = 3
	maxBrokers = 5
)

func (w *world) newPlan() plan {
	p := plan{
		brokers: pick[int32](w, 3, 3, 4, maxBrokers), dataPartitions: 2,
		isSynced: w.oneIn(2), allowsOneReplica: w.oneIn(4), segmentBytes: pick[int64](w, 4<<10, 1<<20),
		compactionOdds: pick(w, 0, 0, 0, 0, 0, 30, 15, 4), retentionOdds: pick(w, 0, 0, 0, 30, 10),
		skew: pick(w, 0, 0, 2*time.Second), latency: pick(w, 5*time.Millisecond, 20*time.Millisecond, 50*time.Millisecond),
		lossOdds: pick(w, 0, 300, 100, 40), delayOdds: pick(w, 0, 200, 60, 20),
		ambushOdds: pick(w, 0, 100, 30), lapseOdds: pick(w, 0, 40, 12),
		transactionVersions: pick(w, []int16{1}, []int16{2}, []int16{2}, []int16{1, 2}),
		hasOldEpochs:        w.oneIn(4), forgets: w.oneIn(6), trustsClients: w.oneIn(3),
		protocols:          pick(w, []groupProtocol{classic}, []groupProtocol{consumer}, []groupProtocol{classic, consumer}),
		assignmentInterval: pick(w, 0, time.Second), isCooperative: w.oneIn(2), assignors: []string{pick(w, "uniform", "range")},
	}
	switch w.random.IntN(6) {
	case 0:
		p.idempotent = 1 + w.random.IntN(2)
	case 1, 2:
		p.transactional, p.idempotent = 1+w.random.IntN(2), w.random.IntN(2)
	case 3, 4:
		p.members, p.dataPartitions = 2+w.random.IntN(3), 0
	default:
		p.transactional, p.members, p.dataPartitions = 1+w.random.IntN(2), 2, 1
	}
	p.pace = time.Duration(p.idempotent+2*p.transactional+p.members) * 200 * time.Millisecond
	return p
}
