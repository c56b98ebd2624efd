package link

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds how uncompressed batches cross a link: a partition's whole share of a Fetch reply becomes one zstd
// frame. No batch can be taken for one, as it would begin at an offset past 2^61.

const (
	minPackedBytes = 512
	maxPackedBytes = 128 << 20
)

var (
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

	// The options are constants, so neither can fail. Batches have their own checksums.
	packer = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
		return e
	})
	unpacker = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxPackedBytes))
		return d
	})
)

// Packed returns send for a Fetch that has protocol.LinkTag.
func Packed(send func(*wire.FetchReply) error) func(*wire.FetchReply) error {
	return func(reply *wire.FetchReply) error {
		for i := range reply.Partitions {
			if packed := pack(reply.Partitions[i].Records); packed != nil {
				defer packed.Release()
				reply.Partitions[i].Records, reply.Partitions[i].Bytes = nil, packed.Bytes
			}
		}
		return send(reply)
	}
}

// pack returns nil for batches that are better sent as they are, which also leaves a failure to the plain path.
func pack(records wire.Records) *wire.Buffer {
	if records == nil || records.Size() < minPackedBytes || records.Size() > maxPackedBytes || !beginsUncompressed(records) {
		return nil
	}
	plain := wire.NewBuffer(records.Size())
	defer plain.Release()
	stored, err := records.AppendTo(plain.Bytes)
	if err != nil {
		return nil
	}
	packed := wire.NewBuffer(records.Size())
	if packed.Bytes = packer().EncodeAll(stored, packed.Bytes); len(packed.Bytes) >= len(stored) {
		packed.Release()
		return nil
	}
	return packed
}

func beginsUncompressed(records wire.Records) bool {
	var header [batch.HeaderBytes]byte
	err := records.Use(func(file vfs.File, position int64) error {
		_, err := file.ReadAt(header[:], position)
		return err
	})
	return err == nil && batch.Batch(header[:]).Codec() == batch.None
}

// withUnpacked calls use with the batches of a partition's answer.
func withUnpacked(received []byte, use func(batches []byte) error) error {
	if !bytes.HasPrefix(received, zstdMagic) {
		return use(received)
	}
	var header zstd.Header
	if err := header.Decode(received); err != nil {
		return err
	}
	plain := wire.NewBuffer(int(min(header.FrameContentSize, maxPackedBytes)))
	defer plain.Release()
	batches, err := unpacker().DecodeAll(received, plain.Bytes)
	if err != nil {
		return err
	}
	return use(batches)
}
