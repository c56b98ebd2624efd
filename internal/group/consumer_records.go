package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// The kinds of record of a consumer group, in Kafka's layouts; docs/formats.md gives them.
const (
	epochKey       = 3
	profileKey     = 5
	targetEpochKey = 6
	targetKey      = 7
	holdingKey     = 8

	consumerVersion = 0 // of every value
)

func groupRecordKey(kind int16, groupID string) []byte {
	return kbin.AppendString(kbin.AppendInt16(nil, kind), groupID)
}

func memberRecordKey(kind int16, groupID, memberID string) []byte {
	return kbin.AppendString(groupRecordKey(kind, groupID), memberID)
}

func newValue() []byte { return kbin.AppendInt16(make([]byte, 0, 128), consumerVersion) }

// appendTag ends a structure with its tagged field number 0, or with none if that is nil.
func appendTag(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 0)
	}
	return append(kbin.AppendUvarint(append(dst, 1, 0), uint32(len(field))), field...)
}

func epochValue(epoch int32, tagged int64) []byte {
	return appendTag(kbin.AppendInt32(newValue(), epoch), kbin.AppendInt64(nil, tagged))
}

func epochRecord(groupID string, epoch int32, topicsHash int64) coordinator.Record {
	return coordinator.Record{Key: groupRecordKey(epochKey, groupID), Value: epochValue(epoch, topicsHash)}
}

func targetEpochRecord(groupID string, epoch int32, timeMs int64) coordinator.Record {
	return coordinator.Record{Key: groupRecordKey(targetEpochKey, groupID), Value: epochValue(epoch, timeMs)}
}

func profileRecord(groupID, memberID string, p profile) coordinator.Record {
	v := kbin.AppendCompactNullableString(newValue(), p.instanceID)
	v = kbin.AppendCompactNullableString(v, p.rack)
	v = kbin.AppendCompactString(v, p.clientID)
	v = kbin.AppendCompactString(v, p.clientHost)
	v = kbin.AppendCompactArrayLen(v, len(p.topics))
	for _, topic := range p.topics {
		v = kbin.AppendCompactString(v, topic)
	}
	v = kbin.AppendCompactString(v, p.regex)
	v = kbin.AppendInt32(v, int32(p.rebalanceTimeout.Milliseconds()))
	v = kbin.AppendCompactNullableString(v, p.assignor)

	classic := []byte{0} // null, which is not this field's default
	if p.classic != nil {
		classic = kbin.AppendInt32([]byte{1}, int32(p.classic.sessionTimeout.Milliseconds()))
		classic = kbin.AppendCompactArrayLen(classic, len(p.classic.protocols))
		for _, protocol := range p.classic.protocols {
			classic = appendTag(kbin.AppendCompactBytes(kbin.AppendCompactString(classic, protocol.Name), protocol.Metadata), nil)
		}
		classic = appendTag(classic, nil)
	}
	return coordinator.Record{Key: memberRecordKey(profileKey, groupID, memberID), Value: appendTag(v, classic)}
}

func targetRecord(groupID, memberID string, target partitions) coordinator.Record {
	value := appendTag(appendPartitions(newValue(), target, nil), nil)
	return coordinator.Record{Key: memberRecordKey(targetKey, groupID, memberID), Value: value}
}

// holdingRecord gives the epoch 0 to a partition that h.since lacks.
func holdingRecord(groupID, memberID string, h holding) coordinator.Record {
	epochs := func(run partitions) []byte {
		field := kbin.AppendCompactArrayLen(nil, len(run))
		for _, p := range run {
			field = kbin.AppendInt32(field, h.since[p])
		}
		return field
	}
	v := kbin.AppendInt8(kbin.AppendInt32(kbin.AppendInt32(newValue(), h.epoch), h.previousEpoch), int8(h.progress))
	v = appendPartitions(appendPartitions(v, h.assigned, epochs), h.revoked, epochs)
	return coordinator.Record{Key: memberRecordKey(holdingKey, groupID, memberID), Value: appendTag(v, nil)}
}

// appendPartitions gives each topic the tagged field that tag returns, unless tag is nil.
func appendPartitions(dst []byte, ps partitions, tag func(run partitions) []byte) []byte {
	runs := slices.Collect(ps.byTopic())
	dst = kbin.AppendCompactArrayLen(dst, len(runs))
	for _, run := range runs {
		dst = kbin.AppendCompactArrayLen(kbin.AppendUuid(dst, run[0].topicID), len(run))
		for _, p := range run {
			dst = kbin.AppendInt32(dst, p.index)
		}
		var field []byte
		if tag != nil {
			field = tag(run)
		}
		dst = appendTag(dst, field)
	}
	return dst
}
