package batch

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is how a batch's records are compressed.
type Codec int8

// The codecs, by their numbers in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String returns the codec's name in Kafka's settings.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// defaultLevel leaves the level of compression to the codec.
const defaultLevel = 0

// streamEncoder is a compressor that can be used again.
type streamEncoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

type encoderKind struct {
	codec Codec
	level int
}

// encoders holds a *sync.Pool of streamEncoder for each encoderKind.
var encoders sync.Map

// compress appends the compressed section to dst.
func compress(dst, section []byte, codec Codec, level int) ([]byte, error) {
	switch codec {
	case None:
		return append(dst, section...), nil
	case Snappy:
		return appendXerial(dst, section), nil
	}
	kind := encoderKind{codec, level}
	found, ok := encoders.Load(kind)
	if !ok {
		found, _ = encoders.LoadOrStore(kind, new(sync.Pool))
	}
	pool := found.(*sync.Pool)
	encoder, ok := pool.Get().(streamEncoder)
	if !ok {
		var err error
		if encoder, err = newEncoder(codec, level); err != nil {
			return nil, err
		}
	}
	out := bytes.NewBuffer(dst)
	encoder.Reset(out)
	if _, err := encoder.Write(section); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	pool.Put(encoder)
	return out.Bytes(), nil
}

// newEncoder takes a level on Kafka's scale for the codec.
func newEncoder(codec Codec, level int) (streamEncoder, error) {
	switch codec {
	case Gzip:
		if level == defaultLevel {
			level = gzip.DefaultCompression
		}
		return gzip.NewWriterLevel(nil, level)
	case LZ4:
		w := lz4.NewWriter(nil)
		return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(lz4Level(level)))
	case Zstd:
		speed := zstd.SpeedDefault
		if level != defaultLevel {
			speed = zstd.EncoderLevelFromZstd(level)
		}
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	}
	return nil, errUnknownCodec(codec)
}

// lz4Level maps Kafka's levels, 1 to 17, to the library's nine. Kafka's default, 9, means the fast compressor.
func lz4Level(level int) lz4.CompressionLevel {
	if level <= defaultLevel || level == 9 {
		return lz4.Fast
	}
	return lz4.Level1 << min((level-1)/2, 8)
}

// The Java client frames snappy: a magic and two versions, then blocks with their lengths in front.
const (
	xerialMagic  = "\x82SNAPPY\x00"
	xerialHeader = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
)

func appendXerial(dst, section []byte) []byte {
	const blockBytes = 32 << 10
	dst = append(dst, xerialHeader...)
	var block []byte
	for len(section) > 0 {
		n := min(len(section), blockBytes)
		block = snappy.Encode(block[:cap(block)], section[:n])
		dst = append(be.AppendUint32(dst, uint32(len(block))), block...)
		section = section[n:]
	}
	return dst
}

func errUnknownCodec(codec Codec) error {
	return invalid("the batch is compressed with the unknown %v", codec)
}
