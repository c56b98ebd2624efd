package auth

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

// Quotas finds the quota that applies to a client, and keeps one broker's meters for them.
type Quotas struct {
	bursts map[string]time.Duration // by key

	meters        sync.Map // meterKey to *Meter
	made, sweepAt atomic.Int64
}

// meterKey names those who share a meter. It holds the rate, so a changed quota starts without debt.
type meterKey struct {
	key     string
	sharers metadata.QuotaEntity
	value   float64
}

// NewQuotas takes, for each key of a quota, the time for which an unused rate may be saved up.
func NewQuotas(bursts map[string]time.Duration) *Quotas { return &Quotas{bursts: bursts} }

var byDefault = metadata.QuotaName{IsSet: true}

// OfClient returns the meter of the most specific entity that has the key, or nil. A default gives each user or client
// id a meter of its own; an entity without a user or a client id shares one among all of them.
func (q *Quotas) OfClient(image *metadata.Image, key, user, clientID string, now time.Time) *Meter {
	own := metadata.QuotaEntity{User: metadata.QuotaName{IsSet: true, Name: user}, ClientID: metadata.QuotaName{IsSet: true, Name: clientID}}
	for _, userPart := range [...]metadata.QuotaName{own.User, byDefault, {}} {
		for _, clientPart := range [...]metadata.QuotaName{own.ClientID, byDefault, {}} {
			value, ok := image.Quota(metadata.QuotaEntity{User: userPart, ClientID: clientPart})[key]
			if !ok {
				continue
			}
			if !userPart.IsSet {
				own.User = userPart
			}
			if !clientPart.IsSet {
				own.ClientID = clientPart
			}
			return q.meter(meterKey{key, own, value}, now)
		}
	}
	return nil
}

// OfAddress returns the meter of an address's new connections, or nil.
func (q *Quotas) OfAddress(image *metadata.Image, address netip.Addr, now time.Time) *Meter {
	own := metadata.QuotaName{IsSet: true, Name: address.String()}
	for _, part := range [...]metadata.QuotaName{own, byDefault} {
		if value, ok := image.Quota(metadata.QuotaEntity{IP: part})[metadata.ConnectionCreationRate]; ok {
			return q.meter(meterKey{metadata.ConnectionCreationRate, metadata.QuotaEntity{IP: own}, value}, now)
		}
	}
	return nil
}

func (q *Quotas) meter(key meterKey, now time.Time) *Meter {
	found, ok := q.meters.Load(key)
	if !ok {
		q.sweepIfDue(now)
		found, _ = q.meters.LoadOrStore(key, NewMeter(key.value, q.bursts[key.key], now))
	}
	return found.(*Meter)
}

// sweepIfDue forgets the meters that a new one would equal, each time that their number has doubled. Clients choose
// their own ids, and could otherwise fill the memory.
func (q *Quotas) sweepIfDue(now time.Time) {
	const leastBetweenSweeps = 1024
	due := q.sweepAt.Load()
	if made := q.made.Add(1); made < due || !q.sweepAt.CompareAndSwap(due, made+leastBetweenSweeps) {
		return
	}
	for key, value := range q.meters.Range {
		if m := value.(*Meter); m.credit(now) == m.burst && now.Sub(m.start) > time.Second {
			q.meters.Delete(key)
		} else {
			q.sweepAt.Add(1)
		}
	}
}
