package batch

import (
	"errors"
	"fmt"
	"hash/crc32"
)

// Downconvert appends the records of batches, from fromOffset on, to dst as uncompressed messages of format
// 0 or 1. Those formats have no place for headers and control batches, so they are left out. Since
// compressed records grow, it stops early once it has written 1 MiB more than it was given; the consumer
// asks again for the rest.
func Downconvert(dst, batches []byte, magic int8, fromOffset int64) ([]byte, error) {
	if magic != 0 && magic != 1 {
		return dst, fmt.Errorf("there is no message format %d", magic)
	}
	errFull := errors.New("full")
	limit := len(dst) + len(batches) + 1<<20
	for {
		b, rest, err := Next(batches)
		if errors.Is(err, ErrPartial) {
			return dst, nil
		}
		// The messages get checksums of their own, which would hide damage from the consumer.
		if err == nil {
			err = b.CheckCRC()
		}
		if err == nil && !b.IsControl() {
			err = b.Records(func(r *Record) error {
				if r.Offset >= fromOffset {
					dst = appendMessage(dst, byte(magic), byte(b.attributes()&logAppendTimeFlag), r)
				}
				if len(dst) > limit {
					return errFull
				}
				return nil
			})
		}
		if errors.Is(err, errFull) {
			return dst, nil
		} else if err != nil {
			return dst, err
		}
		batches = rest
	}
}

func appendMessage(dst []byte, magic, attributes byte, r *Record) []byte {
	start := len(dst)
	dst = be.AppendUint64(dst, uint64(r.Offset))
	dst = be.AppendUint64(dst, 0) // the length and the CRC
	if magic == 0 {
		dst = append(dst, magic, 0)
	} else {
		dst = be.AppendUint64(append(dst, magic, attributes), uint64(r.Timestamp))
	}
	dst = appendSized(appendSized(dst, r.Key), r.Value)
	entry := dst[start:]
	be.PutUint32(entry[lengthAt:], uint32(len(entry)-prefixBytes))
	be.PutUint32(entry[messageCRCAt:], crc32.ChecksumIEEE(entry[magicAt:]))
	return dst
}

func appendSized(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 0xff, 0xff, 0xff, 0xff)
	}
	return append(be.AppendUint32(dst, uint32(len(field))), field...)
}
