package console

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

type producePage struct{ Topic topicRow }

func showProduce(v *visit) (any, error) {
	t, err := v.topic()
	if err != nil {
		return nil, err
	}
	return &producePage{Topic: newTopicRow(*t)}, nil
}

func produce(v *visit) (string, error) {
	t, err := v.topic()
	if err != nil {
		return "", err
	}
	record, err := readRecord(v)
	if err != nil {
		return "", err
	}
	partition, err := v.number("partition", -1, 0, int64(len(t.Partitions)-1))
	if err != nil {
		return "", err
	}
	// The topic's own limit on size is the one that counts.
	options := []kgo.Opt{kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(2 * maxFormBytes)}
	if record.Topic, record.Partition = t.Name, int32(partition); partition >= 0 {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	producer, err := v.client.Open(options...)
	if err != nil {
		return "", err
	}
	defer producer.Close()
	if err := producer.ProduceSync(v.ctx, record).FirstErr(); err != nil {
		return "", fmt.Errorf("the record was not acknowledged: %w", err)
	}
	return done(fmt.Sprintf("%s/messages/%d/%d", topicURL(t.Name), record.Partition, record.Offset), "produced"), nil
}

func readRecord(v *visit) (record *kgo.Record, err error) {
	record = &kgo.Record{}
	if v.Raw("key") != "" {
		if record.Key, err = readBytes(v, "key"); err != nil {
			return nil, err
		}
	}
	if record.Value, err = readBytes(v, "value"); err != nil {
		return nil, err
	}
	headers, err := v.pairs("headers", ":")
	for _, header := range headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.Name, Value: []byte(header.Value)})
	}
	return record, err
}

func readBytes(v *visit, name string) ([]byte, error) {
	switch form := v.Field(name + "-as"); form {
	case "", "text":
		return []byte(v.Raw(name)), nil
	case "hex":
		decoded, err := hex.AppendDecode([]byte{}, []byte(strings.Join(strings.Fields(v.Raw(name)), "")))
		if err != nil {
			return nil, invalidf("The %s is not hex: write two digits a byte, as in 00 ff 1a.", name)
		}
		return decoded, nil
	case "null":
		if v.Raw(name) != "" {
			return nil, invalidf("A tombstone has no %s. Empty the field, or send it as text.", name)
		}
		return nil, nil
	default:
		return nil, invalidf("The %s is sent as text, hex or null, not as %q.", name, form)
	}
}
