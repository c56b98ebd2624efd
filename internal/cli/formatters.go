package cli

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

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

// deserializer appends the text for a key or a value.
type deserializer func(text, data []byte) ([]byte, error)

func readDeserializer(r *client.Reader, part string) deserializer {
	const in = "org.apache.kafka.common.serialization."
	plain := func(text, data []byte) ([]byte, error) { return append(text, data...), nil }
	chosen := client.Class(r, part+".deserializer", map[string]deserializer{
		in + "StringDeserializer": plain, in + "ByteArrayDeserializer": plain, in + "UUIDDeserializer": plain,
		in + "BytesDeserializer":   escapedBytes,
		in + "BooleanDeserializer": number(1, func(n uint64) any { return n != 0 }),
		in + "ShortDeserializer":   number(2, func(n uint64) any { return int16(n) }),
		in + "IntegerDeserializer": number(4, func(n uint64) any { return int32(n) }),
		in + "LongDeserializer":    number(8, func(n uint64) any { return int64(n) }),
		in + "FloatDeserializer":   number(4, func(n uint64) any { return javaFloat(float64(math.Float32frombits(uint32(n))), 32) }),
		in + "DoubleDeserializer":  number(8, func(n uint64) any { return javaFloat(math.Float64frombits(n), 64) }),
	}, plain)
	null := r.Raw("null.literal", "null")
	return func(text, data []byte) ([]byte, error) {
		if data == nil {
			return append(text, null...), nil
		}
		return chosen(text, data)
	}
}

func escapedBytes(text, data []byte) ([]byte, error) {
	for _, b := range data {
		if b >= ' ' && b <= '~' && b != '\\' {
			text = append(text, b)
		} else {
			text = fmt.Appendf(text, `\x%02X`, b)
		}
	}
	return text, nil
}

// number reads a big-endian number of a fixed size.
func number(sizeBytes int, interpret func(uint64) any) deserializer {
	return func(text, data []byte) ([]byte, error) {
		if len(data) != sizeBytes {
			return nil, fmt.Errorf("the deserializer takes %d bytes, not %d", sizeBytes, len(data))
		}
		var padded [8]byte
		copy(padded[8-sizeBytes:], data)
		return fmt.Append(text, interpret(binary.BigEndian.Uint64(padded[:]))), nil
	}
}

// javaFloat writes a number as Java does: 1.0, 0.001, 1.0E7.
func javaFloat(f float64, bits int) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return strings.NewReplacer("+", "", "Inf", "Infinity").Replace(fmt.Sprint(f))
	}
	style := byte('E')
	if size := math.Abs(f); size == 0 || size >= 1e-3 && size < 1e7 {
		style = 'f'
	}
	digits, exponent, _ := strings.Cut(strconv.FormatFloat(f, style, -1, bits), "E")
	whole, fraction, _ := strings.Cut(digits, ".")
	if power, err := strconv.Atoi(exponent); err == nil {
		exponent = "E" + strconv.Itoa(power)
	}
	return whole + "." + cmp.Or(fraction, "0") + exponent
}
