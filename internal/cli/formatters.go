package cli

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
)

// formatter appends what is printed for a record.
type formatter func(text []byte, record *kgo.Record) ([]byte, error)

func newFormatter(r *client.Reader) formatter {
	const tools, old = "org.apache.kafka.tools.consumer.", "kafka.tools."
	standard, nothing := standardFormatter(r), func(text []byte, _ *kgo.Record) ([]byte, error) { return text, nil }
	return client.Class(r, "formatter", map[string]formatter{
		tools + "DefaultMessageFormatter": standard, old + "DefaultMessageFormatter": standard,
		tools + "LoggingMessageFormatter": standard, old + "LoggingMessageFormatter": standard,
		tools + "NoOpMessageFormatter": nothing, old + "NoOpMessageFormatter": nothing,
		tools + "OffsetsMessageFormatter":                                      stateFormatter(decodeOffset),
		tools + "GroupMetadataMessageFormatter":                                stateFormatter(decodeGroup),
		tools + "TransactionLogMessageFormatter":                               stateFormatter(decodeTransaction),
		"kafka.coordinator.group.GroupMetadataManager$OffsetsMessageFormatter": formatOldOffset,
	}, standard)
}

// standardFormatter prints the chosen fields in a fixed order, with key.separator between them.
func standardFormatter(r *client.Reader) formatter {
	between, end, betweenHeaders := separator(r, "key.separator", "\t"), separator(r, "line.separator", "\n"), separator(r, "headers.separator", ",")
	key, value, header := readDeserializer(r, "key"), readDeserializer(r, "value"), readDeserializer(r, "headers")
	var fields []formatter
	field := func(name string, format formatter) {
		if r.Bool("print."+name, name == "value") {
			fields = append(fields, format)
		}
	}
	field("timestamp", func(text []byte, record *kgo.Record) ([]byte, error) {
		if record.Attrs.TimestampType() < 0 {
			return append(text, "NO_TIMESTAMP"...), nil
		}
		return fmt.Appendf(text, "%s:%d", [...]string{"CreateTime", "LogAppendTime"}[record.Attrs.TimestampType()], record.Timestamp.UnixMilli()), nil
	})
	field("partition", func(text []byte, record *kgo.Record) ([]byte, error) {
		return fmt.Appendf(text, "Partition:%d", record.Partition), nil
	})
	field("offset", func(text []byte, record *kgo.Record) ([]byte, error) {
		return fmt.Appendf(text, "Offset:%d", record.Offset), nil
	})
	field("delivery", func(text []byte, _ *kgo.Record) ([]byte, error) { return append(text, "Delivery:NOT_PRESENT"...), nil })
	field("epoch", func(text []byte, record *kgo.Record) ([]byte, error) {
		if record.LeaderEpoch < 0 {
			return append(text, "Epoch:NOT_PRESENT"...), nil
		}
		return fmt.Appendf(text, "Epoch:%d", record.LeaderEpoch), nil
	})
	field("headers", func(text []byte, record *kgo.Record) (_ []byte, err error) {
		if len(record.Headers) == 0 {
			return append(text, "NO_HEADERS"...), nil
		}
		for _, h := range record.Headers {
			if text, err = header(append(append(text, h.Key...), ':'), h.Value); err != nil {
				return nil, err
			}
			text = append(text, betweenHeaders...)
		}
		return text[:len(text)-len(betweenHeaders)], nil
	})
	field("key", func(text []byte, record *kgo.Record) ([]byte, error) { return key(text, record.Key) })
	field("value", func(text []byte, record *kgo.Record) ([]byte, error) { return value(text, record.Value) })
	return func(text []byte, record *kgo.Record) (_ []byte, err error) {
		for i, format := range fields {
			if text, err = format(text, record); err != nil {
				return nil, err
			}
			if i < len(fields)-1 {
				text = append(text, between...)
			} else {
				text = append(text, end...)
			}
		}
		return text, nil
	}
}
