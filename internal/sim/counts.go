package sim

import (
	"fmt"
	"strings"
)

// Sighting is something that runs count, to show that they reach it.
type Sighting int

// What is counted; sightingNames says what each is.
const (
	Events Sighting = iota
	Faults
	LeaderEpochs
	Truncations
	Resets
	TornLogs
	Compactions
	CommittedBatches
	RecognizedRetries
	Commits
	Aborts
	TransactionalOffsets
	PreparedFailovers
	CompactedLoads
	FailedCoordinatorWrites
	FencedProducers
	RefusedMarkers
	OvertakenWrites
	Orphans
	NewProducerIDs
	ExposedProducers
	Assignments
	Migrations
	FencedCommits
	RivalOwners
	UnstableOffsets
	ComparedReplays
	sightings
)

var sightingNames = [sightings]string{
	Events: "events", Faults: "faults", LeaderEpochs: "leaderships", Truncations: "truncations",
	Resets:   "followers that began again at the leader's start",
	TornLogs: "logs cut short by a power cut", Compactions: "compactions", CommittedBatches: "batches committed",
	RecognizedRetries: "retries recognized", Commits: "transactions committed", Aborts: "transactions aborted",
	TransactionalOffsets: "offsets committed in transactions", PreparedFailovers: "prepared transactions taken over",
	CompactedLoads: "loads of a compacted history", FailedCoordinatorWrites: "coordinators dropped for a failed write",
	FencedProducers: "zombie producers fenced", RefusedMarkers: "late markers refused",
	OvertakenWrites: "writes verified again", Orphans: "orphaned transactions aborted",
	NewProducerIDs: "producer ids replaced", ExposedProducers: "epochs of the original protocol that met a stray request",
	Assignments: "assignments", Migrations: "groups that changed protocol", FencedCommits: "offset commits fenced",
	RivalOwners: "partitions that two members took for their own", UnstableOffsets: "unstable offsets withheld",
	ComparedReplays: "replays compared with the live state",
}

func (s Sighting) String() string { return sightingNames[s] }

// Counts says how often each thing was seen.
type Counts [sightings]int

// Add adds those of another run.
func (c *Counts) Add(other Counts) {
	for s, n := range other {
		c[s] += n
	}
}

func (c Counts) String() string {
	var table strings.Builder
	for s, n := range c {
		fmt.Fprintf(&table, "%12d %v\n", n, Sighting(s))
	}
	return table.String()
}
