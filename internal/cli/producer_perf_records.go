package cli

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"
)

// lettersBytes is the size of the random text that values are cut from. It is larger than the window of any codec, so
// that values do not compress by repeating one another.
const lettersBytes = 16 << 20

// recordSource makes up the records of a test.
type recordSource struct {
	sizeBytes, keyRange       int
	file, delimiter, keyOrder string
	seed                      int64

	random   *rand.Rand
	payloads []string // of the file
	letters  []byte
	cut      int // where in letters the next value begins
}

func (r *recordSource) declare(flags *pflag.FlagSet) {
	flags.IntVar(&r.sizeBytes, "record-size", 0, "send values of this many random letters")
	flags.StringVar(&r.file, "payload-file", "", "send values picked at random from a text `file`")
	flags.StringVar(&r.delimiter, "payload-delimiter", `\n`, "the regular `expression` between that file's values")
	flags.Bool("payload-monotonic", false, "send the numbers from 0 up")
	flags.StringVar(&r.keyOrder, "key-distribution", "none", "`none`, or keys from --record-key-range: range (in turn) or random")
	flags.IntVar(&r.keyRange, "record-key-range", 0, "how many different keys there are")
	flags.Int64Var(&r.seed, "random-seed", 0, "the seed of all that is random")
}

func (r *recordSource) prepare(s *session) error {
	kind, err := s.oneOf("record-size", "payload-file", "payload-monotonic")
	if err != nil {
		return err
	}
	if !slices.Contains([]string{"none", "range", "random"}, r.keyOrder) || (r.keyOrder != "none") != (r.keyRange > 0) {
		return errors.New("--key-distribution range or random goes together with a --record-key-range of 1 or more")
	}
	if s.has("payload-delimiter") && kind != "payload-file" {
		s.noticef("--payload-delimiter has no effect without --payload-file")
	}
	r.random = rand.New(rand.NewPCG(uint64(r.seed), 0))
	switch kind {
	case "record-size":
		if r.sizeBytes < 0 || r.sizeBytes > 1<<29 {
			return fmt.Errorf("--record-size must be from 0 to %d", 1<<29)
		}
		r.letters = make([]byte, max(lettersBytes, r.sizeBytes))
		for i := range r.letters {
			r.letters[i] = 'A' + byte(r.random.Uint32N(26))
		}
	case "payload-file":
		delimiter, err := regexp.Compile(r.delimiter)
		if err != nil {
			return fmt.Errorf("--payload-delimiter: %w", err)
		}
		text, err := readText(r.file)
		if err != nil {
			return err
		}
		if r.payloads = slices.DeleteFunc(delimiter.Split(text, -1), func(p string) bool { return p == "" }); len(r.payloads) == 0 {
			return fmt.Errorf("%s: it holds no values", r.file)
		}
	}
	return nil
}

func (r *recordSource) record(number int64) *kgo.Record {
	record := &kgo.Record{}
	switch {
	case r.letters != nil:
		if r.cut+r.sizeBytes > len(r.letters) {
			r.cut = 0
		}
		record.Value, r.cut = r.letters[r.cut:r.cut+r.sizeBytes], r.cut+r.sizeBytes
	case r.payloads != nil:
		record = kgo.StringRecord(r.payloads[r.random.IntN(len(r.payloads))])
	default:
		record.Value = strconv.AppendInt(nil, number, 10)
	}
	switch r.keyOrder {
	case "range":
		record.Key = strconv.AppendInt(nil, number%int64(r.keyRange), 10)
	case "random":
		record.Key = strconv.AppendInt(nil, r.random.Int64N(int64(r.keyRange)), 10)
	}
	return record
}
