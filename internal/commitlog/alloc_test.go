//go:build !race

package commitlog

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"testing"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestProduceAndTailReadAllocateNothing(t *testing.T) {
	log, err := Open(Options{Files: vfs.NewCache(vfs.OS(), 4), Dir: t.TempDir()})
	r := &rig{Log: log, t: t}
	r.must(err)
	defer log.Discard()
	rules := &batch.Rules{ProduceVersion: 12, MaxBytes: 1 << 20, BeforeMaxMs: math.MaxInt64, AfterMaxMs: math.MaxInt64}
	b, castagnoli := sent(1, 0, 0), crc32.MakeTable(crc32.Castagnoli)
	buf := make([]byte, 0, 1000)
	allocations := testing.AllocsPerRun(2000, func() {
		end := log.EndOffset()
		b.Stamp(0, -1)
		binary.BigEndian.PutUint32(b[53:], uint32(end)) // the sequence
		binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], castagnoli))
		admitted, err := batch.Admit(b, rules, 0)
		r.must(err)
		log.SetHighWatermark(r.append(admitted, 0).EndOffset)
		found, err := log.Read(ReadRequest{Offset: end, Limit: log.HighWatermark(), MaxBytes: 1 << 20})
		r.must(err)
		buf, err = found.AppendTo(buf[:0])
		r.must(err)
	})
	equal(t, "allocations and bytes read", [2]int{int(allocations), len(buf)}, [2]int{0, len(b)})
}
