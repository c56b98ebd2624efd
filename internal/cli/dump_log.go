package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/batch"
)

type logDump struct {
	*session
	files    []string
	maxBytes int64
	decoder  stateDecoder // nil for text
	showData bool
}

func dumpLogCommand() *cobra.Command {
	var d logDump
	command := &cobra.Command{
		Use:   "dump-log",
		Short: "Print the batches and records of log segments, and check them",
		Long:  "Print the batches and records of .log files, Klamm's or Apache Kafka's. The exit status is 1 if one is damaged.",
		Example: `  klamm dump-log --files klamm-data/orders-0/00000000000000000000.log --print-data-log
  klamm dump-log --files klamm-data/__consumer_offsets-7/*.log --offsets-decoder`,
		Args: cobra.NoArgs,
		RunE: tool(d.run),
	}
	flags := command.Flags()
	jsonFlag(flags)
	flags.StringSliceVar(&d.files, "files", nil, "the `files`, between commas or spaces")
	takesSeveral(flags, "files")
	flags.Int64Var(&d.maxBytes, "max-bytes", math.MaxInt64, "stop before this position of each file")
	flags.Lookup("max-bytes").DefValue = "0" // so that the help shows none
	flags.Bool("deep-iteration", false, "print a line for each record too")
	flags.Bool("print-data-log", false, "print each record with its key and value")
	flags.Bool("skip-record-metadata", false, "print only keys and values of records, and no markers")
	flags.Bool("offsets-decoder", false, "decode the offsets and classic groups of __consumer_offsets")
	flags.Bool("transaction-log-decoder", false, "decode the records of __transaction_state")
	for _, flag := range []string{"key-decoder-class", "value-decoder-class"} {
		flags.String(flag, "", "Kafka's StringDecoder, the one `class` that is built in")
		valueOptional(flags, flag, "kafka.serializer.StringDecoder")
	}
	for _, flag := range []string{"index-sanity-check", "verify-index-only", "max-message-size"} {
		refuse(flags, flag, "it is for index files, which in Klamm are caches that the broker checks and rebuilds")
	}
	for _, flag := range []string{"cluster-metadata-decoder", "remote-log-metadata-decoder", "share-group-state-decoder"} {
		refuse(flags, flag, "Klamm has no records in that format of Apache Kafka's")
	}
	return command
}

func (d *logDump) run(s *session) error {
	d.session = s
	decoder, err := s.atMostOne("offsets-decoder", "transaction-log-decoder")
	if err = cmp.Or(s.require("files"), err); err != nil {
		return err
	}
	d.decoder = map[string]stateDecoder{"offsets-decoder": decodeOffsetOrGroup, "transaction-log-decoder": decodeTransaction}[decoder]
	d.showData = s.has("print-data-log") || d.decoder != nil
	for _, flag := range []string{"key-decoder-class", "value-decoder-class"} {
		switch class := s.stringFlag(flag); class {
		case "":
		case "org.apache.kafka.tools.api.StringDecoder", "kafka.serializer.StringDecoder":
			d.showData = true
		default:
			return fmt.Errorf("--%s: the Java class %s cannot run here; only StringDecoder is built in", flag, class)
		}
	}
	var failures []error
	for _, path := range d.files {
		failures = append(failures, d.dumpFile(path))
	}
	return errors.Join(failures...)
}

func (d *logDump) dumpFile(path string) (damage error) {
	name, isLog := strings.CutSuffix(filepath.Base(path), ".log")
	if !isLog {
		return fmt.Errorf("%s: only .log files can be dumped", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if base, _ := strconv.ParseInt(name, 10, 64); !d.wantsJSON() {
		d.printf("Dumping %s\nLog starting offset: %d\n", path, base)
	}
	reader := bufio.NewReaderSize(file, 1<<20)
	for position := int64(0); position < info.Size(); {
		b, err := readBatch(reader, info.Size()-position)
		if err != nil {
			return errors.Join(damage, fmt.Errorf("%s: the %d bytes from position %d cannot be read: %w", path, info.Size()-position, position, err))
		}
		if position+int64(len(b)) > d.maxBytes {
			break
		}
		if err := d.dumpBatch(b, position); err != nil && damage == nil {
			damage = fmt.Errorf("%s: the batch at position %d: %w", path, position, err)
		}
		if _, err := d.out.Write(nil); err != nil || d.ctx.Err() != nil {
			return errors.Join(damage, err, d.ctx.Err())
		}
		position += int64(len(b))
	}
	return damage
}

func readBatch(reader *bufio.Reader, leftBytes int64) (batch.Batch, error) {
	start, _ := reader.Peek(batch.HeaderBytes) // too few bytes are a batch that is cut off
	header, err := batch.Peek(start)
	if err != nil {
		return nil, err
	}
	if int64(header.Size()) > leftBytes {
		return nil, batch.ErrPartial
	}
	b := make(batch.Batch, header.Size())
	_, err = io.ReadFull(reader, b)
	return b, err
}

// line prints names and values in turn: as text, or as one line of JSON.
func (d *logDump) line(prefix string, pairs ...any) {
	if d.wantsJSON() {
		fields := object{}
		for i := 0; i < len(pairs); i += 2 {
			fields[pairs[i].(string)] = pairs[i+1]
		}
		_ = json.NewEncoder(d.out).Encode(fields) // the writer keeps its error
		return
	}
	for i := 0; i < len(pairs); i += 2 {
		fmt.Fprintf(d.out, "%s%s: %v", prefix, pairs[i], pairs[i+1]) // records are printed as they are
		prefix = " "
	}
	d.printf("\n")
}

func (d *logDump) dumpBatch(b batch.Batch, position int64) error {
	damage, clock := b.CheckCRC(), "CreateTime"
	var horizon optionalLong
	if b.IsLogAppendTime() {
		clock = "LogAppendTime"
	}
	if b.HasDeleteHorizon() {
		horizon.value = new(b.BaseTimestamp())
	}
	d.line("", "baseOffset", b.BaseOffset(), "lastOffset", b.LastOffset(), "count", b.Count(), "baseSequence", b.BaseSequence(),
		"lastSequence", b.LastSequence(), "producerId", b.ProducerID(), "producerEpoch", b.ProducerEpoch(),
		"partitionLeaderEpoch", b.LeaderEpoch(), "isTransactional", b.IsTransactional(), "isControl", b.IsControl(),
		"deleteHorizonMs", horizon, "position", position, clock, b.MaxTimestamp(), "size", b.Size(), "magic", 2,
		"compresscodec", b.Codec().String(), "crc", b.CRC(), "isvalid", damage == nil)
	if !d.showData && !d.has("deep-iteration") {
		return damage
	}
	return cmp.Or(damage, b.Records(func(r *batch.Record) error {
		var pairs []any
		if !d.has("skip-record-metadata") {
			pairs = recordFacts(b, r, clock)
		}
		if d.showData && !b.IsControl() {
			data, err := d.data(r)
			if err != nil {
				return fmt.Errorf("offset %d: %w", r.Offset, err)
			}
			pairs = append(pairs, data...)
		}
		d.line("| ", pairs...)
		return nil
	}))
}

// optionalLong prints as Java's does, and is a number or null in JSON.
type optionalLong struct{ value *int64 }

func (o optionalLong) MarshalJSON() ([]byte, error) { return json.Marshal(o.value) }

func (o optionalLong) String() string {
	if o.value == nil {
		return "OptionalLong.empty"
	}
	return fmt.Sprintf("OptionalLong[%d]", *o.value)
}

// headerKeys prints as [a,b], and is a list in JSON.
type headerKeys []string

func (k headerKeys) String() string { return "[" + strings.Join(k, ",") + "]" }

func recordFacts(b batch.Batch, r *batch.Record, clock string) []any {
	size := func(data []byte) int {
		if data == nil {
			return -1
		}
		return len(data)
	}
	sequence, keys := int32(-1), headerKeys{}
	if b.BaseSequence() >= 0 {
		sequence = batch.AddSequence(b.BaseSequence(), int32(r.Offset-b.BaseOffset()))
	}
	for _, header := range r.Headers {
		keys = append(keys, header.Key)
	}
	facts := []any{"offset", r.Offset, clock, r.Timestamp, "keySize", size(r.Key), "valueSize", size(r.Value), "sequence", sequence, "headerKeys", keys}
	if marker, ok := b.Marker(); ok {
		facts = append(facts, "endTxnMarker", map[bool]string{true: "COMMIT", false: "ABORT"}[marker.Commit], "coordinatorEpoch", marker.CoordinatorEpoch)
	}
	return facts
}

func (d *logDump) data(r *batch.Record) (pairs []any, err error) {
	key, value := r.Key, r.Value
	if d.decoder != nil {
		keyData, valueData, err := d.decoder.apply(key, value)
		if err != nil {
			return nil, err
		}
		key, _ = json.Marshal(object{"type": fmt.Sprint(leadingInt16(key)), "data": keyData}) // null data: a kind that is not decoded
		if value, _ = json.Marshal(object{"version": fmt.Sprint(leadingInt16(value)), "data": valueData}); r.Value == nil {
			value = []byte("<DELETE>")
		}
	}
	if key != nil {
		pairs = append(pairs, "key", string(key))
	}
	if value != nil {
		pairs = append(pairs, "payload", string(value))
	}
	return pairs, nil
}
