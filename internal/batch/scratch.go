package batch

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"sync"
	"weak"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// scratch holds the decoders and buffers for work on one batch.
type scratch struct {
	tier             *tier
	expanded         []byte
	section, headers []byte // of a batch being built

	source bytes.Reader
	gzip   gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// tier is the scratches for batches that expand to at most one size. A few bytes can expand to any, so the larger
// ones are few, and whoever waits for one holds nothing.
type tier struct {
	mostBytes int
	// Either any number are in use and the rest in free, or each that is not in use is in turns. The collector may
	// take it from there.
	free  sync.Pool
	turns chan weak.Pointer[scratch]
}

var tiers = [...]tier{
	{mostBytes: 4 << 20},
	{mostBytes: 16 << 20, turns: newTurns(max(1, runtime.GOMAXPROCS(0)/2))},
	{mostBytes: math.MaxInt32, turns: newTurns(1)},
}

func newTurns(n int) chan weak.Pointer[scratch] {
	turns := make(chan weak.Pointer[scratch], n)
	for range n {
		turns <- weak.Pointer[scratch]{}
	}
	return turns
}

func (t *tier) borrow() (s *scratch) {
	if t.turns != nil {
		s = (<-t.turns).Value()
	} else {
		s, _ = t.free.Get().(*scratch)
	}
	if s == nil {
		s = &scratch{tier: t}
	}
	return s
}

func borrowScratch() *scratch { return tiers[0].borrow() }

// giveBack does nothing to nil.
func (s *scratch) giveBack() {
	if s == nil {
		return
	}
	const maxPooledBytes = 16 << 20
	if s.source.Reset(nil); s.tier.turns != nil {
		s.tier.turns <- weak.Make(s)
	} else if cap(s.expanded)+cap(s.section)+cap(s.headers) <= maxPooledBytes {
		s.tier.free.Put(s)
	}
}

// expand returns data without its compression, valid until the scratch is given back. The caller must not expand
// another batch before that. There is no scratch after an error, nor for data that is not compressed.
func expand(codec Codec, data []byte, limitBytes int) (section []byte, s *scratch, err error) {
	switch {
	case codec == None:
		return data, nil, nil
	case codec < None || codec > Zstd:
		return nil, nil, errUnknownCodec(codec)
	}
	for i := range tiers {
		s, err = tiers[i].expand(codec, data, min(limitBytes, tiers[i].mostBytes))
		if !errors.Is(err, errOverLimit) || limitBytes <= tiers[i].mostBytes {
			break
		}
	}
	switch {
	case errors.Is(err, errOverLimit):
		return nil, nil, errExpandsTooFar(codec, limitBytes)
	case err != nil:
		return nil, nil, invalid("the batch is not valid %v: %v", codec, err)
	}
	return s.expanded, s, nil
}

func (t *tier) expand(codec Codec, data []byte, limitBytes int) (filled *scratch, err error) {
	s := t.borrow()
	defer func() {
		if filled == nil { // also if a decoder panics, which must not cost the turn
			s.giveBack()
		}
	}()
	if err = s.expand(codec, data, limitBytes); err != nil {
		return nil, err
	}
	return s, nil
}

func errExpandsTooFar(codec Codec, limitBytes int) error {
	return protocol.Errorf(kerr.MessageTooLarge, "the %v batch expands to more than the limit of %d bytes", codec, limitBytes)
}
