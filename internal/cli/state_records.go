package cli

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// stateDecoder reads one kind of the coordinators' records into the JSON that Kafka's tools print. It returns a nil
// key for any other kind. What it makes of a missing value is not used.
type stateDecoder func(kind int16, key, value []byte) (keyData, valueData object, keyErr, valueErr error)

// leadingInt16 returns the kind of a key, or the version of a value.
func leadingInt16(data []byte) int16 {
	if len(data) < 2 {
		return -1
	}
	return int16(binary.BigEndian.Uint16(data))
}

func (decode stateDecoder) apply(key, value []byte) (keyData, valueData object, err error) {
	keyData, valueData, err, valueErr := decode(leadingInt16(key), key, value)
	if value == nil {
		valueData = nil
	} else if err == nil {
		err = valueErr
	}
	if err != nil {
		return nil, nil, fmt.Errorf("not a record of that internal topic: %w", err)
	}
	return keyData, valueData, nil
}

func decodeOffset(kind int16, key, value []byte) (_, _ object, _, _ error) {
	if kind != 0 && kind != 1 {
		return
	}
	k, v := kmsg.NewOffsetCommitKey(), kmsg.NewOffsetCommitValue()
	keyErr, valueErr := k.ReadFrom(key), v.ReadFrom(value)
	data := object{"offset": v.Offset, "metadata": v.Metadata, "commitTimestamp": v.CommitTimestamp}
	if v.Version == 1 {
		data["expireTimestamp"] = v.ExpireTimestamp
	} else if v.Version >= 3 {
		data["leaderEpoch"] = v.LeaderEpoch
	}
	if id := protocol.UUID(v.TopicID); !id.IsZero() {
		data["topicId"] = id.String()
	}
	return object{"group": k.Group, "topic": k.Topic, "partition": k.Partition}, data, keyErr, valueErr
}

func decodeGroup(kind int16, key, value []byte) (_, _ object, _, _ error) {
	if kind != 2 {
		return
	}
	k, v := kmsg.NewGroupMetadataKey(), kmsg.NewGroupMetadataValue()
	keyErr, valueErr := k.ReadFrom(key), v.ReadFrom(value)
	members := []object{}
	for _, m := range v.Members {
		members = append(members, object{
			"memberId": m.MemberID, "groupInstanceId": m.InstanceID, "clientId": m.ClientID, "clientHost": m.ClientHost,
			"rebalanceTimeout": m.RebalanceTimeoutMillis, "sessionTimeout": m.SessionTimeoutMillis,
			"subscription": m.Subscription, "assignment": m.Assignment,
		})
	}
	return object{"group": k.Group}, object{
		"protocolType": v.ProtocolType, "generation": v.Generation, "protocol": v.Protocol, "leader": v.Leader,
		"currentStateTimestamp": v.CurrentStateTimestamp, "members": members,
	}, keyErr, valueErr
}

func decodeOffsetOrGroup(kind int16, key, value []byte) (_, _ object, _, _ error) {
	if kind == 2 {
		return decodeGroup(kind, key, value)
	}
	return decodeOffset(kind, key, value)
}

func decodeTransaction(kind int16, key, value []byte) (_, _ object, _, _ error) {
	if kind != 0 {
		return
	}
	k, v := kmsg.NewTxnMetadataKey(), kmsg.NewTxnMetadataValue()
	keyErr, valueErr := k.ReadFrom(key), v.ReadFrom(value)
	var partitions []object
	if v.Topics != nil {
		partitions = []object{}
	}
	for _, t := range v.Topics {
		partitions = append(partitions, object{"topic": t.Topic, "partitionIds": t.Partitions})
	}
	data := object{
		"producerId": v.ProducerID, "producerEpoch": v.ProducerEpoch, "transactionTimeoutMs": v.TimeoutMillis,
		"transactionStatus": v.State.String(), "transactionPartitions": partitions,
		"transactionLastUpdateTimestampMs": v.LastUpdateTimestamp, "transactionStartTimestampMs": v.StartTimestamp,
	}
	for name, id := range map[string]int64{"previousProducerId": v.PreviousProducerID, "nextProducerId": v.NextProducerID} {
		if id >= 0 && v.Version > 0 {
			data[name] = id
		}
	}
	if v.ClientTransactionVersion != 0 {
		data["clientTransactionVersion"] = v.ClientTransactionVersion
	}
	return object{"transactionalId": k.TransactionalID}, data, keyErr, valueErr
}

// stateFormatter prints a line of JSON for each record of one kind.
func stateFormatter(decode stateDecoder) formatter {
	return func(text []byte, record *kgo.Record) ([]byte, error) {
		key, value, err := decode.apply(record.Key, record.Value)
		if key == nil {
			return text, err
		}
		whole := object{"key": object{"type": leadingInt16(record.Key), "data": key}, "value": nil}
		if value != nil {
			whole["value"] = object{"version": leadingInt16(record.Value), "data": value}
		}
		line, err := json.Marshal(whole)
		return append(append(text, line...), '\n'), err
	}
}

// formatOldOffset prints a commit as Kafka 2 and 3 did.
func formatOldOffset(text []byte, record *kgo.Record) ([]byte, error) {
	key, value, err := stateDecoder(decodeOffset).apply(record.Key, record.Value)
	if key == nil {
		return text, err
	}
	text = fmt.Appendf(text, "[%s,%s,%d]::", key["group"], key["topic"], key["partition"])
	if value == nil {
		return append(text, "NULL\n"...), nil
	}
	epoch, expiry := "Optional.empty", "None"
	if n, ok := value["leaderEpoch"].(int32); ok && n >= 0 {
		epoch = "Optional[" + strconv.Itoa(int(n)) + "]"
	}
	if at, ok := value["expireTimestamp"]; ok {
		expiry = fmt.Sprintf("Some(%d)", at)
	}
	return fmt.Appendf(text, "OffsetAndMetadata(offset=%d, leaderEpoch=%s, metadata=%s, commitTimestamp=%d, expireTimestamp=%s)\n",
		value["offset"], epoch, value["metadata"], value["commitTimestamp"], expiry), nil
}
