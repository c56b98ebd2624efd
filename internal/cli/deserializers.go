package cli

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/client"
)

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
