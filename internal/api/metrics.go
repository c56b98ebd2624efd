package api

import (
	"reflect"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// meter counts the requests of one API. A request costs it three atomic additions, and one for each error.
type meter struct {
	api    string
	layout *errorLayout

	received atomic.Uint64
	replies  [len(latencyBounds) + 1]atomic.Uint64 // by the first bound that they are within
	micros   atomic.Int64
	errors   [192]atomic.Uint64 // by code; 0 stands for UNKNOWN_SERVER_ERROR and for what is unknown
}

func (m *meter) Received() { m.received.Add(1) }

func (m *meter) Replied(resp kmsg.Response, took time.Duration) {
	m.time(took)
	if produced, ok := resp.(*kmsg.ProduceResponse); ok {
		for _, topic := range produced.Topics {
			for i := range topic.Partitions {
				m.count(topic.Partitions[i].ErrorCode)
			}
		}
	} else if value := reflect.ValueOf(resp).Elem(); m.layout != nil && value.Type() == m.layout.of {
		m.countAll(value, m.layout)
	}
}

func (m *meter) Fetched(reply *wire.FetchReply, took time.Duration) {
	m.time(took)
	m.count(reply.ErrorCode)
	for i := range reply.Partitions {
		m.count(reply.Partitions[i].ErrorCode)
	}
}

func (m *meter) time(took time.Duration) {
	bucket := 0
	for bucket < len(latencyBounds) && took > latencyBounds[bucket] {
		bucket++
	}
	m.replies[bucket].Add(1)
	m.micros.Add(took.Microseconds())
}

func (m *meter) count(code int16) {
	switch {
	case code > 0 && int(code) < len(m.errors):
		m.errors[code].Add(1)
	case code != 0:
		m.errors[0].Add(1)
	}
}

func (m *meter) countAll(message reflect.Value, layout *errorLayout) {
	if layout.code >= 0 {
		m.count(int16(message.Field(layout.code).Int()))
	}
	for _, list := range layout.lists {
		items := message.Field(list.field)
		for i := range items.Len() {
			m.countAll(items.Index(i), list.items)
		}
	}
}

// errorLayout says where a struct of kmsg has error codes, so that no API needs code of its own to count them.
type errorLayout struct {
	of    reflect.Type
	code  int // the field, or -1
	lists []errorList
}

type errorList struct {
	field int
	items *errorLayout
}

// layOutErrors returns nil for a type without any error code.
func layOutErrors(t reflect.Type) *errorLayout {
	layout := &errorLayout{of: t, code: -1}
	for i := range t.NumField() {
		field := t.Field(i)
		if field.Name == "ErrorCode" {
			layout.code = i
		} else if field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct {
			if items := layOutErrors(field.Type.Elem()); items != nil {
				layout.lists = append(layout.lists, errorList{field: i, items: items})
			}
		}
	}
	if layout.code < 0 && len(layout.lists) == 0 {
		return nil
	}
	return layout
}

// meters are those of one role. An API has no series until it is first used.
type meters struct {
	all                        []*meter
	requests, errors, duration *prometheus.Desc
}

func newMeters(role Role) *meters {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, prometheus.Labels{"role": role.String()})
	}
	return &meters{
		requests: describe("klamm_requests_total", "Requests received.", "api"),
		errors:   describe("klamm_request_errors_total", "Error codes in replies, for the whole request or for a part of it.", "api", "error"),
		duration: describe("klamm_request_duration_seconds", "Time from a request to its reply, with any wait for replicas or records.", "api"),
	}
}

// add must not be called once the meters are registered.
func (ms *meters) add(e *endpoint) *meter {
	m := &meter{api: e.name()}
	if resp := kmsg.ResponseForKey(e.key.Int16()); resp != nil {
		m.layout = layOutErrors(reflect.TypeOf(resp).Elem())
	}
	ms.all = append(ms.all, m)
	return m
}

func (ms *meters) Describe(out chan<- *prometheus.Desc) {
	out <- ms.requests
	out <- ms.errors
	out <- ms.duration
}

func (ms *meters) Collect(out chan<- prometheus.Metric) {
	for _, m := range ms.all {
		received := m.received.Load()
		if received == 0 {
			continue
		}
		out <- prometheus.MustNewConstMetric(ms.requests, prometheus.CounterValue, float64(received), m.api)

		replies, buckets := uint64(0), map[float64]uint64{}
		for i := range m.replies {
			if replies += m.replies[i].Load(); i < len(latencyBounds) {
				buckets[latencyBounds[i].Seconds()] = replies
			}
		}
		out <- prometheus.MustNewConstHistogram(ms.duration, replies, float64(m.micros.Load())/1e6, buckets, m.api)

		byName := map[string]uint64{}
		for code := range m.errors {
			if count := m.errors[code].Load(); count > 0 && code == 0 {
				byName[kerr.UnknownServerError.Message] += count
			} else if count > 0 {
				byName[kerr.TypedErrorForCode(int16(code)).Message] += count
			}
		}
		for name, count := range byName {
			out <- prometheus.MustNewConstMetric(ms.errors, prometheus.CounterValue, float64(count), m.api, name)
		}
	}
}
