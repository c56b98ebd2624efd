package batch

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxRecordErrors bounds the faults that are listed, since a few compressed bytes can hold millions.
const maxRecordErrors = 1000

// RecordErrors refuses a batch for the faults of some of its records. It wraps INVALID_TIMESTAMP if any
// fault is one of time, and INVALID_RECORD otherwise.
type RecordErrors struct {
	Records []RecordError

	count int
	kind  *kerr.Error
}

// RecordError is the fault of the record at Index in its batch.
type RecordError struct {
	Index   int32
	Message string
}

func (e *RecordErrors) Error() string {
	first := e.Records[0]
	return fmt.Sprintf("%d of the batch's records were refused; the first is record %d: %s", e.count, first.Index, first.Message)
}

func (e *RecordErrors) Unwrap() error { return e.kind }

// faults gathers RecordErrors, and costs nothing while there are none.
type faults struct{ found *RecordErrors }

// suspect is what the rules look at in a record.
type suspect struct {
	key       []byte
	timestamp int64
	// claimsLogTime is set if the producer marked the timestamp as the log's.
	claimsLogTime bool
}

// judge notes the first fault of a record, if it has any.
func (f *faults) judge(rules *Rules, index int32, record suspect, nowMs int64) {
	switch {
	case rules.RequireKeys && record.key == nil:
		f.add(kerr.InvalidRecord, index, "a compacted topic needs a key in every record")
	case rules.objectsTo(record.key, record.timestamp, nowMs):
		f.add(kerr.InvalidTimestamp, index, "the timestamp %d is more than %d ms before, or %d ms after, the broker's time of %d",
			record.timestamp, rules.BeforeMaxMs, rules.AfterMaxMs, nowMs)
	case record.claimsLogTime && (rules.LogAppendTime || record.timestamp == NoTimestamp):
		// In the other cases Kafka takes the timestamp for the producer's own.
		f.add(kerr.InvalidTimestamp, index, "a producer may not set the timestamp type LogAppendTime")
	}
}

func (f *faults) add(kind *kerr.Error, index int32, format string, args ...any) {
	if f.found == nil {
		f.found = &RecordErrors{kind: kind}
	}
	if kind.Code == kerr.InvalidTimestamp.Code {
		f.found.kind = kind
	}
	if f.found.count++; f.found.count <= maxRecordErrors {
		f.found.Records = append(f.found.Records, RecordError{Index: index, Message: fmt.Sprintf(format, args...)})
	}
}

func (f *faults) err() error {
	if f.found == nil {
		return nil
	}
	return f.found
}
