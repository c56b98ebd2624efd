package batch

import (
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// A message of format 0 or 1 is an offset, a length, a CRC-32 of the rest, the format, the attributes, in
// format 1 a timestamp, then a key and a value. A compressed message's value is a whole message set.
const (
	messageCRCAt        = prefixBytes
	messageAttributesAt = magicAt + 1
	// minMessageBytes is the least that the length of a message or a batch can be.
	minMessageBytes = 14
)

type message struct {
	magic      byte
	attributes byte
	timestamp  int64
	key, value []byte
}

func (m *message) codec() Codec { return Codec(m.attributes & codecMask) }

func parseMessage(entry []byte) (message, error) {
	m := message{magic: entry[magicAt], attributes: entry[messageAttributesAt], timestamp: NoTimestamp}
	if m.magic == magicV2 {
		return m, invalid("a message set may not hold a batch of format 2")
	}
	if stored, computed := be.Uint32(entry[messageCRCAt:]), crc32.ChecksumIEEE(entry[magicAt:]); stored != computed {
		return m, corrupt("the message has the checksum %08x, but its content gives %08x", stored, computed)
	}
	rest := entry[messageAttributesAt+1:]
	if m.magic == 1 {
		m.timestamp, rest = int64(be.Uint64(rest)), rest[8:]
	} else {
		m.attributes &= codecMask
	}
	m.key, rest = cutSized(rest)
	m.value, rest = cutSized(rest)
	if rest == nil || len(rest) > 0 {
		return m, corrupt("the message's key and value do not fill its length")
	}
	return m, nil
}

// cutSized splits off bytes with a length in front. The rest is nil if they are cut off.
func cutSized(buf []byte) (field, rest []byte) {
	if len(buf) < 4 {
		return nil, nil
	}
	length, buf := int(int32(be.Uint32(buf))), buf[4:]
	if length < 0 {
		return nil, buf
	}
	if length > len(buf) {
		return nil, nil
	}
	return buf[:length], buf[length:]
}

// eachMessage visits the whole messages of a set.
func eachMessage(set []byte, maxBytes int, visit func(message) error) error {
	for {
		entry, rest, err := cutEntry(set)
		if entry == nil {
			return err
		}
		if len(entry) > maxBytes {
			return errTooLarge(len(entry), maxBytes)
		}
		m, err := parseMessage(entry)
		if err == nil {
			err = visit(m)
		}
		if err != nil {
			return err
		}
		set = rest
	}
}

// upconversion turns a message set into a batch.
type upconversion struct {
	rules  *Rules
	nowMs  int64
	magic  byte
	codec  Codec
	out    builder
	faults faults
	// scratch is held until the batch is built, in the rest of its memory.
	scratch *scratch
}

func admitMessageSet(set []byte, rules *Rules, nowMs int64) (Batch, error) {
	u := upconversion{rules: rules, nowMs: nowMs, magic: set[magicAt]}
	defer func() { u.scratch.giveBack() }()
	err := eachMessage(set, rules.MaxBytes, func(m message) error {
		if u.codec != None || m.codec() != None && u.out.count > 0 {
			return errSeveralBatches()
		}
		if u.codec = m.codec(); u.codec != None {
			return u.unwrap(m)
		}
		return u.add(m)
	})
	if err != nil {
		return nil, err
	}
	if err := u.faults.err(); err != nil {
		return nil, err
	}
	if u.out.count == 0 {
		return nil, invalid("the compressed message holds no messages")
	}
	return rules.encode(&u.out, NoProducer, u.codec, nowMs)
}

func (u *upconversion) unwrap(wrapper message) error {
	if u.codec == Zstd {
		return protocol.Errorf(kerr.UnsupportedCompressionType, "zstd needs record batches of format 2")
	}
	if u.codec == LZ4 && wrapper.magic == 0 {
		wrapper.value = mendLZ4Header(wrapper.value)
	}
	set, s, err := expand(u.codec, wrapper.value, u.rules.rewrittenLimit())
	if err != nil {
		return err
	}
	u.scratch, u.out.section = s, set[len(set):]
	return eachMessage(set, len(set), func(m message) error {
		if m.codec() != None {
			return invalid("a compressed message may not hold another")
		}
		if size := minMessageBytes + 8*int(m.magic) + len(m.key) + len(m.value); u.rules.exceedsRecordLimit(size) {
			return u.rules.errRecordTooLarge(size)
		}
		if m.attributes = wrapper.attributes; m.attributes&logAppendTimeFlag != 0 {
			m.timestamp = wrapper.timestamp
		}
		return u.add(m)
	})
}

func (u *upconversion) add(m message) error {
	if m.magic != u.magic {
		return invalid("the message set mixes formats %d and %d", u.magic, m.magic)
	}
	record := suspect{key: m.key, timestamp: m.timestamp, claimsLogTime: m.attributes&logAppendTimeFlag != 0}
	u.faults.judge(u.rules, u.out.count, record, u.nowMs)
	u.out.add(m.timestamp, m.key, m.value, noHeaders)
	return nil
}

// mendLZ4Header returns a copy of frame with the right header checksum. Clients of format 0 compute it over
// the wrong bytes, and the message's CRC has covered the header already.
func mendLZ4Header(frame []byte) []byte {
	at, ok := lz4HeaderChecksumAt(frame)
	if ok {
		frame = slices.Clone(frame)
		frame[at] = byte(shortXXH32(frame[lz4FlagsAt:at]) >> 8)
	}
	return frame
}

// shortXXH32 is xxHash32 with seed 0, for fewer than 16 bytes. The lz4 library keeps its own to itself.
func shortXXH32(p []byte) uint32 {
	const prime1, prime2, prime3, prime4, prime5 = 2654435761, 2246822519, 3266489917, 668265263, 374761393
	h := prime5 + uint32(len(p))
	for ; len(p) >= 4; p = p[4:] {
		h = bits.RotateLeft32(h+bits.ReverseBytes32(be.Uint32(p))*prime3, 17) * prime4
	}
	for _, b := range p {
		h = bits.RotateLeft32(h+uint32(b)*prime5, 11) * prime1
	}
	h = (h ^ h>>15) * prime2
	h = (h ^ h>>13) * prime3
	return h ^ h>>16
}
