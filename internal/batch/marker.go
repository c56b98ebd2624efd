package batch

// Marker ends a producer's transaction in one partition.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
}

// A control record's key is a version and one of these types. A marker's value is a version and the
// coordinator's epoch.
const (
	controlAbort  = 0
	controlCommit = 1

	controlKeyBytes  = 4
	markerValueBytes = 6
)

// BuildMarker returns the control batch that holds m.
func BuildMarker(m Marker, nowMs int64) Batch {
	var key [controlKeyBytes]byte
	var value [markerValueBytes]byte
	if m.Commit {
		be.PutUint16(key[2:], controlCommit)
	}
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	var w builder
	w.add(nowMs, key[:], value[:], noHeaders)
	producer := Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, BaseSequence: -1, Transactional: true}
	b, _ := w.finish(nil, producer, None, defaultLevel) // only a codec or the size could fail it
	be.PutUint16(b[attributesAt:], b.attributes()|controlFlag)
	b.seal()
	return b
}

// Marker returns the marker that the batch holds. There is none in a data batch, in a control batch of
// another type, or in one that compaction has emptied.
func (b Batch) Marker() (Marker, bool) {
	var r rawRecord
	if !b.IsControl() || b.Count() < 1 || b.Codec() != None || r.cut(b[HeaderBytes:]) == nil {
		return Marker{}, false
	}
	if len(r.key) < controlKeyBytes || len(r.value) < markerValueBytes {
		return Marker{}, false
	}
	kind := be.Uint16(r.key[2:])
	if kind != controlAbort && kind != controlCommit {
		return Marker{}, false
	}
	return Marker{
		ProducerID:       b.ProducerID(),
		ProducerEpoch:    b.ProducerEpoch(),
		CoordinatorEpoch: int32(be.Uint32(r.value[2:])),
		Commit:           kind == controlCommit,
	}, true
}
