// Package history is what clients did and saw while faults were made, and the search of it for anomalies. It does
// no I/O and reads no clock.
package history

import "time"

// Time counts from the start of a history.
type Time = time.Duration

// Outcome is what a client knows of an operation.
type Outcome string

const (
	Done    Outcome = "done"
	Failed  Outcome = "failed"  // it certainly had no effect
	Unknown Outcome = "unknown" // it may have had one, or have one later
)

// Log is a partition. A topic that is made again needs another name here.
type Log struct {
	Topic     string
	Partition int32
}

// Record is the content of one offset. Its ID is unique in the history.
type Record struct {
	ID        string
	Key       string `json:",omitempty"` // in compacted logs only
	Tombstone bool   `json:",omitempty"`
	Offset    int64
}

// Send is the write of a record, whose offset is known if it is Done. A key has one writer at a time.
type Send struct {
	Producer string
	Txn      string `json:",omitempty"`
	Log      Log
	Record
	// Source is the ID of the record that this one was made from, exactly once.
	Source  string `json:",omitempty"`
	Outcome Outcome
	At      Time
}

// Txn is a transaction: Done if it was committed, Failed if aborted.
type Txn struct {
	ID      string
	Outcome Outcome
	// Ending is when its producer began to end it.
	Ending Time
}

// Poll is a record that a read_committed consumer was given.
type Poll struct {
	// Run names one consumer for as long as its position is not set anew.
	Run string
	// Group, if set, begins at the start of the log and commits only what it has been given.
	Group string `json:",omitempty"`
	// Txn is the consumer's own transaction that was open meanwhile.
	Txn string `json:",omitempty"`
	Log Log
	Record
	At Time
}

// Reading is a number that only rises, such as a latest offset, as it was read or written. The readings of a series
// are made one after the other, and never at an older leader than the one before.
type Reading struct {
	Series  string
	Value   int64
	IsWrite bool `json:",omitempty"`
	Outcome Outcome
	At      Time
}

// Tenure is a time throughout which a member was in its group and held a partition.
type Tenure struct {
	Group, Member string
	Log           Log
	From, To      Time
}

// Trespass is an operation that was begun after its producer or member had been fenced.
type Trespass struct {
	What    string
	Outcome Outcome
	At      Time
}

// Copy is what a read_committed consumer gets from one replica once all is healed and no one writes. A log's first
// copy is its leader's.
type Copy struct {
	Log     Log
	Replica int32
	Records []Record
}

// Position is what the group that turns records into others has committed in the end.
type Position struct {
	Log    Log
	Offset int64
}

// History lists each producer's sends, and each run's polls, in the order in which they were made.
type History struct {
	Sends      []Send
	Txns       []Txn
	Polls      []Poll
	Readings   []Reading
	Tenures    []Tenure
	Trespasses []Trespass
	// Stalls says what stayed stuck in a cluster that should have served.
	Stalls []string
	// Alarms are what a node or a client has itself reported: a crash, or a loss of records.
	Alarms    []string
	Copies    []Copy
	Positions []Position
}
