package admin

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// The requests that carry a LinkCommand. The first takes only LinkStatus.
const (
	DescribeLinksKey = wire.FirstPrivateKey + 200 + iota
	ChangeLinksKey
)

// The verbs of a LinkCommand.
const (
	LinkStatus        = "status"
	LinkCreate        = "create"
	LinkAlter         = "alter"
	LinkPause         = "pause"
	LinkResume        = "resume"
	LinkVerify        = "verify"
	LinkPromote       = "promote"
	LinkDelete        = "delete"
	LinkSwitchover    = "switchover"
	LinkFailover      = "failover"
	LinkFailback      = "failback"
	LinkReadSalvage   = "read salvage"
	LinkDeleteSalvage = "delete salvage"
)

// LinkCommand is what an operator asks of a link. A field that is nil is left as it is, or has its default.
type LinkCommand struct {
	Verb string `cbor:"1,keyasint"`
	// Name is empty in a LinkStatus for all links, which leaves out their partitions.
	Name string `cbor:"2,keyasint,omitempty"`

	Source         *string            `cbor:"3,keyasint"`
	Client         *map[string]string `cbor:"4,keyasint"`
	Topics         *string            `cbor:"5,keyasint"`
	Prefix         string             `cbor:"6,keyasint,omitempty"`
	BytesPerSecond *int64             `cbor:"7,keyasint"`
	CopiesAccess   *bool              `cbor:"8,keyasint"`

	Standby    bool `cbor:"9,keyasint,omitempty"`
	Force      bool `cbor:"10,keyasint,omitempty"`
	DryRun     bool `cbor:"11,keyasint,omitempty"`
	AcceptLoss bool `cbor:"12,keyasint,omitempty"`

	// Topic is a salvage topic, to be read from Offset of Partition on.
	Topic     string `cbor:"13,keyasint,omitempty"`
	Partition int32  `cbor:"14,keyasint,omitempty"`
	Offset    int64  `cbor:"15,keyasint,omitempty"`
}

// LinkReport is the answer to a LinkCommand. It is sent under the keys that it has in JSON.
type LinkReport struct {
	// Notes say what was done, or in a dry run what would be.
	Notes []string `json:"notes,omitempty"`
	Links []Link   `json:"links,omitempty"`
	// Ends says where each copy ended at a promotion, and Tails what a failback salvages.
	Ends  []OffsetRange `json:"ends,omitempty"`
	Tails []OffsetRange `json:"tails,omitempty"`
	// Torn names the transactions that a failover may have torn.
	Torn     []string       `json:"possiblyTorn,omitempty"`
	Verified []Verification `json:"verified,omitempty"`
	Read     *LogRead       `json:"-" cbor:"read,omitempty"`
}

// Link is a link as one cluster sees it.
type Link struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	// SourceID is the other cluster's id.
	SourceID string `json:"sourceClusterId"`
	// Role is this cluster's in a standby link, and empty in a topic link.
	Role           string `json:"role,omitempty"`
	Topics         string `json:"topics,omitempty"`
	Prefix         string `json:"prefix,omitempty"`
	BytesPerSecond int64  `json:"bytesPerSecond,omitempty"`
	CopiesAccess   bool   `json:"copiesAccess,omitempty"`
	// State is "running", "paused", "halted" or "failing". Problems gives the causes of the last.
	State    string   `json:"state"`
	Problems []string `json:"problems,omitempty"`
	// LastSwitchover says why the latest switchover was given up.
	LastSwitchover string `json:"lastSwitchoverFailure,omitempty"`
	LinkLag
	HaltedPartitions int `json:"haltedPartitions"`
	// GroupsCopiedMs is when the last complete copy of the groups' offsets began.
	GroupsCopiedMs int64    `json:"groupsCopiedAtMs,omitempty"`
	Mirrors        []Mirror `json:"mirrors"`
	// Skipped says, by its name at the source, why a matching topic is not copied.
	Skipped map[string]string `json:"skipped,omitempty"`
	Salvage []SalvageTopic    `json:"salvage,omitempty"`
}

// LinkLag is how far a copy is behind. Seconds is the time since it was last known to have all that its source had.
type LinkLag struct {
	LagRecords int64   `json:"lagRecords"`
	LagSeconds float64 `json:"lagSeconds"`
}

// Add takes in the lag of a part.
func (l *LinkLag) Add(part LinkLag) {
	l.LagRecords, l.LagSeconds = l.LagRecords+part.LagRecords, max(l.LagSeconds, part.LagSeconds)
}

// Mirror is a topic that a link copies, or has copied.
type Mirror struct {
	Topic    string `json:"topic"`
	Source   string `json:"sourceTopic"`
	Promoted bool   `json:"promoted,omitempty"`
	LinkLag
	Partitions []MirrorPartition `json:"partitions,omitempty"`
}

// MirrorPartition is one partition of a Mirror. An offset that is not known is -1.
type MirrorPartition struct {
	Partition       int32 `json:"partition"`
	EndOffset       int64 `json:"endOffset"`
	SourceEndOffset int64 `json:"sourceEndOffset"`
	LinkLag
	// Halted is why it waits for an operator, and Problem why it waits for something else.
	Halted  string `json:"halted,omitempty"`
	Problem string `json:"problem,omitempty"`
	Warning string `json:"warning,omitempty"`
}

// SalvageTopic keeps records that a primary no longer has, or never had.
type SalvageTopic struct {
	Topic      string `json:"topic"`
	Of         string `json:"sourceTopic"`
	IsTail     bool   `json:"tail"`
	Partitions int32  `json:"partitionCount"`
	Offsets    int64  `json:"offsetCount"` // how many it spans
	MadeMs     int64  `json:"madeAtMs"`
	ExpiresMs  int64  `json:"expiresAtMs,omitempty"`
	// Config holds the overrides that the topic had.
	Config map[string]string `json:"configs,omitempty"`
}

// OffsetRange is a partition's offsets from Start up to End. Both are -1 if the partition had no leader.
type OffsetRange struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"startOffset"`
	End       int64  `json:"endOffset"`
}

// Verification is the outcome of comparing the offsets that both copies of a partition hold.
type Verification struct {
	OffsetRange
	LagRecords int64  `json:"lagRecords"`
	Mismatch   string `json:"mismatch,omitempty"`
}

// LogRead is committed batches from an offset on. It has none at the log's end.
type LogRead struct {
	From    int64  `cbor:"1,keyasint"` // the offset asked for, or the log's start
	Batches []byte `cbor:"2,keyasint"`
	// Uncommitted holds the transactions among them that were aborted, or never ended.
	Uncommitted []UncommittedTransaction `cbor:"3,keyasint,omitempty"`
}

// UncommittedTransaction tells a reader to skip a producer's records from an offset to its next marker.
type UncommittedTransaction struct {
	ProducerID  int64 `cbor:"1,keyasint"`
	FirstOffset int64 `cbor:"2,keyasint"`
}

// PrivateReply is the reply to any request of links.
type PrivateReply[T any] struct {
	Code    int16  `cbor:"1,keyasint,omitempty"`
	Message string `cbor:"2,keyasint,omitempty"`
	Body    T      `cbor:"5,keyasint"`
}

// AskPrivate sends a request of links, and returns its reply's body or its refusal.
func AskPrivate[T any](ctx context.Context, broker kmsg.Requestor, key int16, req any) (T, error) {
	var reply PrivateReply[T]
	err := wire.Exchange(ctx, broker, key, req, &reply)
	if err == nil && reply.Code != 0 {
		err = protocol.Errorf(kerr.TypedErrorForCode(reply.Code), "%s", reply.Message)
	}
	return reply.Body, err
}

// CommandLinks sends a command to one broker. Metadata must not choose it, since a standby answers with its primary's.
func CommandLinks(ctx context.Context, broker kmsg.Requestor, command LinkCommand) (*LinkReport, error) {
	var key int16 = ChangeLinksKey
	if command.Verb == LinkStatus {
		key = DescribeLinksKey
	}
	report, err := AskPrivate[LinkReport](ctx, broker, key, command)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the broker closed the connection: it has stopped, wants a login, or is Apache Kafka, which has no links (%w)", err)
	}
	return &report, err
}
