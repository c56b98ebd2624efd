package api

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// quotas is a broker's enforcement of client quotas.
type quotas struct {
	*auth.Quotas
	// window is the longest that a request is throttled for its time.
	window time.Duration
	// burst is how long an unused rate is saved up, unless it is one of topic changes.
	burst     time.Duration
	throttled *prometheus.CounterVec
}

func newQuotas(settings *config.Values, registry prometheus.Registerer) *quotas {
	windows := func(prefix string, less int) time.Duration {
		seconds := float64(settings.Int(prefix+"window.num")-less) * float64(settings.Int(prefix+"window.size.seconds"))
		return time.Duration(min(seconds, auth.MaxDebt.Seconds())) * time.Second
	}
	// Kafka takes a rate over no less than all windows but the one that has just begun.
	q := &quotas{window: settings.Duration("quota.window.size.seconds"), burst: windows("quota.", 1)}
	q.burst = max(q.burst, q.window)
	q.Quotas = auth.NewQuotas(map[string]time.Duration{
		metadata.ProducerByteRate: q.burst, metadata.ConsumerByteRate: q.burst, metadata.RequestPercentage: q.burst,
		metadata.ConnectionCreationRate: q.burst, metadata.ControllerMutationRate: windows("controller.quota.", 0),
	})
	q.throttled = promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "klamm_throttled_seconds_total", Help: "Time for which connections were muted, by the quota that their clients exceeded.",
	}, []string{"quota"})
	return q
}

// usage is a connection's account for the request being served.
type usage struct {
	// image is nil unless the request is subject to quotas and the cluster has some. Nothing else is then touched.
	image *metadata.Image
	began time.Time
	// debt is the longest of those that the request has run into, and debtKey its quota.
	debt    time.Duration
	debtKey string

	waits    protocol.Waits
	waitsCtx context.Context // nil until the connection first meets a quota
}

// Context ends with the connection, and counts the waits of its requests.
func (c *conn) Context() context.Context {
	if c.usage.image == nil {
		return c.Conn.Context()
	}
	return c.usage.waitsCtx
}

// beginUsage comes before each request of a client.
func (c *conn) beginUsage() {
	u := &c.usage
	if u.image = nil; c.quotas == nil || !c.isLoggedIn {
		return
	}
	if image := c.image(); image.NumQuotas() > 0 {
		if u.waitsCtx == nil {
			u.waitsCtx = u.waits.In(c.Conn.Context())
		}
		u.waits.Take()
		u.image, u.began, u.debt = image, time.Now(), 0
	}
}

// meter returns nil unless the caller has that quota.
func (c *conn) meter(key string) *auth.Meter {
	if c.usage.image == nil {
		return nil
	}
	return c.quotas.OfClient(c.usage.image, key, c.caller.User(), c.clientID, c.usage.began)
}

func (u *usage) owe(key string, debt time.Duration) {
	if debt > u.debt {
		u.debt, u.debtKey = debt, key
	}
}

// throttle charges the request's time, mutes the connection for the caller's debt, and returns that for the reply.
func (c *conn) throttle() (throttleMs int32) {
	u := &c.usage
	if u.image == nil {
		return 0
	}
	now := time.Now()
	worked := max(0, now.Sub(u.began)-u.waits.Take())
	u.owe(metadata.RequestPercentage, min(c.meter(metadata.RequestPercentage).Charge(100*worked.Seconds(), now), c.quotas.window))
	if u.debt == 0 {
		return 0
	}
	c.Mute(u.debt)
	c.quotas.throttled.WithLabelValues(u.debtKey).Add(u.debt.Seconds())
	return int32((u.debt + time.Millisecond - 1).Milliseconds())
}

// reply answers a call, with the throttle time where the reply has a place for it.
func (c *conn) reply(call *wire.Call, resp kmsg.Response) error {
	resp.SetVersion(call.Version)
	if throttleMs := c.throttle(); throttleMs > 0 {
		if throttled, ok := resp.(kmsg.SetThrottleResponse); ok {
			throttled.SetThrottle(throttleMs)
		}
	}
	return call.Reply(resp)
}

// throttleProduce is throttle for a Produce, which is stored whatever the debt.
func (c *conn) throttleProduce(call *wire.Call) (throttleMs int32) {
	if meter := c.meter(metadata.ProducerByteRate); meter != nil {
		c.usage.owe(metadata.ProducerByteRate, meter.Charge(float64(len(call.Body)), time.Now()))
	}
	return c.throttle()
}

// meterFetch keeps a consumer's request to one burst, and returns what sends the reply. Whoever is in debt gets no
// records, so a new connection is no way around the quota.
func (c *conn) meterFetch(call *wire.Call, req *kmsg.FetchRequest) (send func(*wire.FetchReply) error) {
	meter := c.meter(metadata.ConsumerByteRate)
	if meter != nil {
		req.MaxBytes = int32(min(float64(req.MaxBytes), meter.Burst()))
	}
	return func(reply *wire.FetchReply) error {
		now, sizeBytes := time.Now(), 0
		isInDebt := meter.Debt(now) > 0
		for i := range reply.Partitions {
			p := &reply.Partitions[i]
			if isInDebt {
				p.Records, p.Bytes, p.Aborted = nil, nil, p.Aborted[:0]
			}
			sizeBytes += p.Size()
		}
		c.usage.owe(metadata.ConsumerByteRate, meter.Charge(float64(sizeBytes), now))
		reply.ThrottleMs = c.throttle()
		return call.ReplyFetch(reply)
	}
}
