package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/klamm-io/klamm/internal/client"
)

// lineBlock is the whole lines that one read brought, or the error that ended the input.
type lineBlock struct {
	lines [][]byte
	err   error
}

// readBlocks reads lines until the input ends. As in Java, a line ends with LF, CR or both. A byte order mark is
// obeyed; without one the bytes pass as they are. A read cannot be interrupted, so the goroutine may last until the
// process ends.
func readBlocks(input io.Reader, limitBytes int) <-chan lineBlock {
	blocks := make(chan lineBlock, 1)
	limitBytes = max(2*limitBytes, 64<<20) // a line a little too long fails alone
	go func() {
		defer close(blocks)
		buffered := bufio.NewReader(input)
		input = buffered
		// The decoder waits for three bytes, which a first short line may not have.
		if first, _ := buffered.Peek(1); len(first) == 1 && first[0] >= 0xef {
			input = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
		}
		scanner := bufio.NewScanner(input)
		scanner.Buffer(make([]byte, 64<<10), limitBytes)
		scanner.Split(wholeLines)
		for scanner.Scan() {
			blocks <- lineBlock{lines: splitLines(bytes.Clone(scanner.Bytes()))}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			blocks <- lineBlock{err: fmt.Errorf("it has no end within %d bytes", limitBytes)}
		} else if err != nil {
			blocks <- lineBlock{err: err}
		}
	}()
	return blocks
}

// wholeLines is a bufio.SplitFunc that takes all the lines there are. A last CR waits, since its LF may follow.
func wholeLines(data []byte, atEOF bool) (int, []byte, error) {
	end := len(data)
	if !atEOF {
		end = bytes.LastIndexAny(bytes.TrimSuffix(data, []byte("\r")), "\r\n") + 1
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

func splitLines(text []byte) [][]byte {
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	return bytes.Split(bytes.TrimSuffix(text, []byte("\n")), []byte("\n"))
}

// lineFormat says how a line holds headers, a key and a value.
type lineFormat struct {
	hasKey, hasHeaders, lenient                             bool
	keySeparator, headersEnd, headerSeparator, headerKeyEnd []byte
	nullMarker                                              []byte // nil for none
}

// separator reads a property in which \t, \n and \r, as a shell passes them, stand for those characters.
func separator(r *client.Reader, key, fallback string) []byte {
	return []byte(strings.NewReplacer(`\t`, "\t", `\n`, "\n", `\r`, "\r").Replace(r.Raw(key, fallback)))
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

// checkRead returns a reader's error, or one for a property of the command line that it was not asked for. Such a
// property in a file is only noticed.
func (s *session) checkRead(r *client.Reader) error {
	for _, p := range r.Unread() {
		if !p.FromFile {
			return errors.Join(r.Err(), client.Unknown(p, r.Asked()))
		}
		s.noticef("%v (ignored)", client.Unknown(p, r.Asked()))
	}
	return r.Err()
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
