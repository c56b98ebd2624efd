package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// ActivityKey is the request of Klamm's own by which a broker tells what it has measured.
const ActivityKey = 10230

// ActivityRequest says which parts of an Activity are wanted.
type ActivityRequest struct {
	Throughput bool   `cbor:"1,keyasint,omitempty"`
	Topics     bool   `cbor:"2,keyasint,omitempty"`
	Groups     bool   `cbor:"3,keyasint,omitempty"`
	LagOf      string `cbor:"4,keyasint,omitempty"` // a group
}

// Activity is what a broker, or a whole cluster, has been doing. It leaves out what the client may not describe.
type Activity struct {
	Throughput []Throughput    `cbor:"1,keyasint,omitempty"` // oldest first
	Topics     map[string]Rate `cbor:"2,keyasint,omitempty"` // those that are not idle
	Groups     map[string]Lag  `cbor:"3,keyasint,omitempty"`
	Lag        []Lag           `cbor:"4,keyasint,omitempty"` // of the group asked for, oldest first
}

// Rate is traffic a second, to and from clients.
type Rate struct {
	Records  float64 `cbor:"1,keyasint,omitempty"`
	BytesIn  float64 `cbor:"2,keyasint,omitempty"`
	BytesOut float64 `cbor:"3,keyasint,omitempty"`
}

// Plus returns the sum of two rates.
func (r Rate) Plus(other Rate) Rate {
	return Rate{r.Records + other.Records, r.BytesIn + other.BytesIn, r.BytesOut + other.BytesOut}
}

// Throughput is the rate up to a moment. All brokers choose the same moments.
type Throughput struct {
	TimeMs int64 `cbor:"1,keyasint"`
	Rate   Rate  `cbor:"2,keyasint"`
}

// Lag is how far a group was behind at a moment.
type Lag struct {
	TimeMs  int64 `cbor:"1,keyasint"`
	Records int64 `cbor:"2,keyasint,omitempty"`
	// AgeMs is the age of the oldest record that the group had not committed.
	AgeMs int64 `cbor:"3,keyasint,omitempty"`
}

// Age returns AgeMs as a duration.
func (l Lag) Age() time.Duration { return time.Duration(l.AgeMs) * time.Millisecond }

// BrokerActivity asks every live broker of a Klamm cluster. One that does not answer in time is left out.
func BrokerActivity(ctx context.Context, c *client.Client, req ActivityRequest) (map[int32]*Activity, error) {
	return askBrokers(ctx, c, func(ctx context.Context, broker kmsg.MetadataResponseBroker) (*Activity, error) {
		conn := c.Private(protocol.Address(broker.Host, broker.Port))
		defer conn.Close()
		activity := &Activity{}
		return activity, wire.Exchange(ctx, conn, ActivityKey, req, activity)
	})
}

// ClusterActivity adds up what BrokerActivity returns.
func ClusterActivity(ctx context.Context, c *client.Client, req ActivityRequest) (*Activity, error) {
	brokers, err := BrokerActivity(ctx, c, req)
	sum := &Activity{Topics: map[string]Rate{}, Groups: map[string]Lag{}}
	rates, completeToMs := map[int64]Rate{}, int64(0)
	for _, a := range brokers {
		for _, point := range a.Throughput {
			rates[point.TimeMs] = rates[point.TimeMs].Plus(point.Rate)
		}
		if n := len(a.Throughput); n > 0 {
			completeToMs = min(cmp.Or(completeToMs, a.Throughput[n-1].TimeMs), a.Throughput[n-1].TimeMs)
		}
		for topic, rate := range a.Topics {
			sum.Topics[topic] = sum.Topics[topic].Plus(rate)
		}
		// For a moment after its coordinator has moved, two brokers may tell of a group.
		for group, lag := range a.Groups {
			if lag.TimeMs >= sum.Groups[group].TimeMs {
				sum.Groups[group] = lag
			}
		}
		if len(a.Lag) > 0 && (len(sum.Lag) == 0 || a.Lag[0].TimeMs > sum.Lag[0].TimeMs) {
			sum.Lag = a.Lag
		}
	}
	for _, timeMs := range slices.Sorted(maps.Keys(rates)) {
		if timeMs <= completeToMs {
			sum.Throughput = append(sum.Throughput, Throughput{TimeMs: timeMs, Rate: rates[timeMs]})
		}
	}
	return sum, err
}
