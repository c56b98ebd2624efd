package cli

import (
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// trafficMeter counts a client's requests, for --print-metrics.
type trafficMeter struct {
	requests, sentBytes, receivedBytes, latencyNs atomic.Int64
}

func (m *trafficMeter) OnBrokerE2E(_ kgo.BrokerMetadata, _ int16, exchange kgo.BrokerE2E) {
	m.requests.Add(1)
	m.sentBytes.Add(int64(exchange.BytesWritten))
	m.receivedBytes.Add(int64(exchange.BytesRead))
	m.latencyNs.Add(int64(exchange.DurationE2E()))
}

func (m *trafficMeter) print(s *session) {
	t, requests := &table{}, m.requests.Load()
	t.add("Metric Name", "Value")
	t.add("request-total", fmt.Sprintf(": %d", requests))
	t.add("request-latency-avg", fmt.Sprintf(": %.3f", float64(m.latencyNs.Load())/1e6/float64(max(requests, 1))))
	t.add("outgoing-byte-total", fmt.Sprintf(": %d", m.sentBytes.Load()))
	t.add("incoming-byte-total", fmt.Sprintf(": %d", m.receivedBytes.Load()))
	s.printf("\n")
	s.printTable(t)
}
