package cli

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
)

// lineFormat says how a line holds headers, a key and a value.
type lineFormat struct {
	hasKey, hasHeaders, lenient                             bool
	keySeparator, headersEnd, headerSeparator, headerKeyEnd []byte
	nullMarker                                              []byte // nil for none
}

func newLineFormat(s *session, properties client.Properties) (*lineFormat, error) {
	r := client.NewReader(properties)
	client.Class(r, "class", map[string]bool{
		"org.apache.kafka.tools.LineMessageReader": true, "kafka.tools.ConsoleProducer$LineMessageReader": true,
	}, true)
	f := &lineFormat{hasKey: r.Bool("parse.key", false), hasHeaders: r.Bool("parse.headers", false), lenient: r.Bool("ignore.error", false)}
	if r.Has("null.marker") {
		f.nullMarker = []byte(r.Raw("null.marker", ""))
	}
	distinct := func(key, fallback string, others ...[]byte) []byte {
		value := separator(r, key, fallback)
		if len(value) == 0 || slices.ContainsFunc(others, func(other []byte) bool { return bytes.Equal(other, value) }) {
			r.Failf(key, "%q is empty, or the same as another separator or null.marker", value)
		}
		return value
	}
	f.keySeparator = distinct("key.separator", "\t", f.nullMarker)
	f.headersEnd = distinct("headers.delimiter", "\t", f.nullMarker)
	f.headerSeparator = distinct("headers.separator", ",", f.nullMarker, f.headersEnd)
	f.headerKeyEnd = distinct("headers.key.separator", ":", f.nullMarker, f.headersEnd, f.headerSeparator)
	if r.Has("key.separator") && !r.Has("parse.key") && len(r.Unread()) == 0 {
		s.noticef("key.separator has no effect without parse.key=true")
	}
	return f, s.checkRead(r)
}

func (f *lineFormat) orNull(field []byte) []byte {
	if f.nullMarker != nil && bytes.Equal(field, f.nullMarker) {
		return nil
	}
	return field
}

// cut takes the field before a separator off a line. A lenient format gives nil where the separator is missing.
func (f *lineFormat) cut(line, separator []byte, name string) (field, rest []byte, err error) {
	if field, rest, ok := bytes.Cut(line, separator); ok {
		return f.orNull(field), rest, nil
	}
	if !f.lenient {
		err = fmt.Errorf("it has no %s, %q (ignore.error=true lets that pass)", name, separator)
	}
	return nil, line, err
}

func (f *lineFormat) parse(line []byte, record *kgo.Record) (err error) {
	if f.hasHeaders {
		var headers []byte
		if headers, line, err = f.cut(line, f.headersEnd, "headers.delimiter"); err != nil {
			return err
		}
		if record.Headers, err = f.parseHeaders(headers); err != nil {
			return err
		}
	}
	if f.hasKey {
		record.Key, line, err = f.cut(line, f.keySeparator, "key.separator")
	}
	record.Value = f.orNull(line)
	return err
}

func (f *lineFormat) parseHeaders(text []byte) (headers []kgo.RecordHeader, err error) {
	if len(text) == 0 {
		return nil, nil
	}
	for pair := range bytes.SplitSeq(bytes.TrimSuffix(text, f.headerSeparator), f.headerSeparator) {
		key, value, ok := bytes.Cut(pair, f.headerKeyEnd)
		if !ok && !f.lenient {
			return nil, fmt.Errorf("the header %.40q has no headers.key.separator, %q", pair, f.headerKeyEnd)
		}
		if f.orNull(key) == nil {
			return nil, errors.New("a header's key cannot be null")
		}
		headers = append(headers, kgo.RecordHeader{Key: string(key), Value: f.orNull(value)})
	}
	return headers, nil
}
