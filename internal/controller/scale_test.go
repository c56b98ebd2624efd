package controller

import (
	"testing"

	"github.com/klamm-io/klamm/internal/metadata"
)

// BenchmarkFailover takes a broker out of 100,000 partitions, in the steps that the controller and each node go through.
func BenchmarkFailover(b *testing.B) {
	w := newWorld(b, 3)
	w.must(w.create(counted("t", MaxNewPartitions, 3)))
	decide := func() Decision {
		w.c.Refused(1, w.epoch(1), w.now)
		return w.c.Tick(w.image, w.now)
	}
	decision := decide()
	entry := metadata.Encode(decision.Records)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"decide", func() { decide() }},
		{"encode", func() { metadata.Encode(decision.Records) }},
		{"replay", func() { _, err := w.image.Replay(1, entry); w.must(err) }},
		{"diff", func() { metadata.Diff(w.image, decision.Image) }},
	} {
		b.Run(step.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				step.run()
			}
		})
	}
}
