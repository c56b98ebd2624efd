package commitlog

import (
	"encoding/binary"

	"github.com/klamm-io/klamm/internal/vfs"
)

// sideFormat is the first number in every file beside the segments, and in a checkpoint.
const sideFormat = 1

// put appends numbers as zigzag varints, which is all that the side files are made of.
func put(dst []byte, values ...int64) []byte {
	for _, value := range values {
		dst = binary.AppendVarint(dst, value)
	}
	return dst
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// decoder reads what put wrote. After bad input it yields zeros, and finished reports false.
type decoder struct {
	rest []byte
	bad  bool
}

// readSide takes a file that is missing or damaged for bad input. It fails for one that is only out of reach.
func (l *Log) readSide(name string) (*decoder, error) {
	payload, err := vfs.ReadChecked(l.fs(), name)
	if !vfs.IsOutOfReach(err) {
		err = nil
	}
	return newDecoder(payload), asDiskError(err)
}

func newDecoder(payload []byte) *decoder {
	d := &decoder{rest: payload}
	d.require(d.next() == sideFormat)
	return d
}

func (d *decoder) next() int64 {
	value, n := binary.Varint(d.rest)
	if d.require(n > 0); d.bad {
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

// count reads the length of a list, which cannot exceed the bytes that are left.
func (d *decoder) count() int {
	n := d.next()
	if d.require(n >= 0 && n <= int64(len(d.rest))); d.bad {
		return 0
	}
	return int(n)
}

func (d *decoder) require(condition bool) { d.bad = d.bad || !condition }

func (d *decoder) finished() bool { return !d.bad && len(d.rest) == 0 }
