package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

const eventsPerBatch = 500

// event returns about 180 bytes of JSON.
func event(random *rand.Rand) []byte {
	return fmt.Appendf(nil,
		`{"event":"%s","user":%d,"session":"%016x","page":"/products/%d","referrer":"search","country":"%s","device":"%s","amount":%.2f,"currency":"EUR","consented":true}`,
		[]string{"view", "click", "add", "buy"}[random.IntN(4)], random.IntN(1_000_000), random.Uint64(), random.IntN(5000),
		[]string{"DE", "FR", "US", "JP"}[random.IntN(4)], []string{"phone", "tablet", "desktop"}[random.IntN(3)], random.Float64()*100)
}

// eventBatch returns a zstd batch of them.
func eventBatch(random *rand.Rand) []byte {
	records := make([]batch.Record, eventsPerBatch)
	for i := range records {
		records[i] = batch.Record{Timestamp: time.Now().UnixMilli(), Value: event(random)}
	}
	b, _ := batch.Build(nil, batch.NoProducer, batch.Zstd, records) // zstd is known
	return b
}
