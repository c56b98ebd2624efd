package auth

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

func withQuotas(t *testing.T, key string, values map[metadata.QuotaEntity]float64) *metadata.Image {
	t.Helper()
	var records []metadata.Record
	for entity, value := range values {
		records = append(records, metadata.Record{Quota: &metadata.Quota{Entity: entity, Values: map[string]float64{key: value}}})
	}
	image, err := metadata.Empty().Apply(1, records)
	if err == nil {
		image, err = metadata.Empty().Replay(1, image.Snapshot())
	}
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestTheMostSpecificQuotaApplies(t *testing.T) {
	const key = metadata.ProducerByteRate
	alice, app := metadata.QuotaName{IsSet: true, Name: "alice"}, metadata.QuotaName{IsSet: true, Name: "app"}
	order := []metadata.QuotaEntity{
		{User: alice, ClientID: app}, {User: alice, ClientID: byDefault}, {User: alice},
		{User: byDefault, ClientID: app}, {User: byDefault, ClientID: byDefault}, {User: byDefault},
		{ClientID: app}, {ClientID: byDefault},
	}
	values, now := map[metadata.QuotaEntity]float64{}, time.Now()
	for i := len(order) - 1; i >= 0; i-- {
		values[order[i]] = float64(i + 1)
		q, image := NewQuotas(nil), withQuotas(t, key, values)
		meter := q.OfClient(image, key, "alice", "app", now)
		if meter.perSecond != float64(i+1) || q.OfClient(image, metadata.ConsumerByteRate, "alice", "app", now) != nil {
			t.Errorf("%+v gave the rate %v", order[i], meter.perSecond)
		}
		sharedWithUser, sharedWithClient := q.OfClient(image, key, "bob", "app", now) == meter, q.OfClient(image, key, "alice", "other", now) == meter
		if sharedWithUser == order[i].User.IsSet || sharedWithClient == order[i].ClientID.IsSet {
			t.Errorf("%+v is shared with another user: %t, and with another client id: %t", order[i], sharedWithUser, sharedWithClient)
		}
	}
}

func TestAMeterSavesUpOneBurstAndThenRunsIntoDebt(t *testing.T) {
	start := time.Now()
	m := NewMeter(100, 10*time.Second, start)
	for _, step := range []struct {
		at     time.Duration
		amount float64
		debt   time.Duration
	}{
		{0, 1000, 0}, {0, 50, 500 * time.Millisecond}, {200 * time.Millisecond, 0, 300 * time.Millisecond},
		{2 * time.Second, 150, 0}, {time.Hour, 1200, 2 * time.Second}, {time.Hour, 1e300, MaxDebt},
	} {
		now := start.Add(step.at)
		allows := m.Allows(step.amount, now)
		if debt := m.Charge(step.amount, now); debt != step.debt || m.Debt(now) != debt || allows != (debt == 0) {
			t.Errorf("%+v: got the debt %v, allowed: %t", step, debt, allows)
		}
	}
}

func TestMetersAreForgottenOnceTheyHaveRecovered(t *testing.T) {
	const key = metadata.ConnectionCreationRate
	q, now := NewQuotas(map[string]time.Duration{key: time.Second}), time.Now()
	image, debtor := withQuotas(t, key, map[metadata.QuotaEntity]float64{{IP: byDefault}: 1}), netip.MustParseAddr("::1")
	q.OfAddress(image, debtor, now).Charge(1e6, now)
	for i := range 20_000 {
		now = now.Add(10 * time.Millisecond)
		q.OfAddress(image, netip.MustParseAddr(fmt.Sprintf("127.0.%d.%d", i/256, i%256)), now).Charge(1, now)
	}
	held := 0
	for range q.meters.Range {
		held++
	}
	if debt := q.OfAddress(image, debtor, now).Debt(now); held > 2000 || debt == 0 {
		t.Errorf("%d meters are held, and the debtor owes %v", held, debt)
	}
}
