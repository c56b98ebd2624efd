package api

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/klamm-io/klamm/internal/txn"
)

func (t *Transactions) registerMetrics() {
	factory := promauto.With(t.Metrics)
	ended := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "klamm_transactions_total", Help: "Transactions that this coordinator has completed.",
	}, []string{"outcome"})
	t.committed, t.aborted = ended.WithLabelValues("committed"), ended.WithLabelValues("aborted")
	t.orphaned = factory.NewCounter(prometheus.CounterOpts{
		Name: "klamm_orphaned_transactions_total", Help: "Transactions that a partition has aborted because no coordinator knew them.",
	})
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "klamm_transactions_open", Help: "Transactions of this coordinator that have begun and are not complete.",
	}, func() (count float64) {
		t.eachOpen(func(time.Time) { count++ })
		return count
	})
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "klamm_transaction_oldest_open_seconds", Help: "Age of the oldest of this coordinator's open transactions.",
	}, func() (oldest float64) {
		t.eachOpen(func(began time.Time) { oldest = max(oldest, time.Since(began).Seconds()) })
		return oldest
	})
}

func (t *Transactions) eachOpen(visit func(began time.Time)) {
	t.runtime.Peek(func(m *txn.Machine) { m.EachOpen(visit) })
}
