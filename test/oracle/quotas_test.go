package oracle

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

type (
	quotaOp     = kmsg.AlterClientQuotasRequestEntryOp
	quotaFilter = kmsg.DescribeClientQuotasRequestComponent
)

// alterQuota takes an entity as "type=name,type", where a type alone is its default.
func alterQuota(entity string, ops ...quotaOp) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for part := range strings.FieldsFuncSeq(entity, func(c rune) bool { return c == ',' }) {
		quotaType, name, isNamed := strings.Cut(part, "=")
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: quotaType})
		if isNamed {
			entry.Entity[len(entry.Entity)-1].Name = &name
		}
	}
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

func describeQuotas(filters ...quotaFilter) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Components: filters}
}

func exactly(quotaType, name string) quotaFilter {
	return quotaFilter{EntityType: quotaType, Match: &name}
}

// setQuota waits until the quota shows, and returns what removes it.
func (s *side) setQuota(entity, key string, value float64) (remove func()) {
	s.t.Helper()
	await := func(want int) {
		req := &kmsg.DescribeClientQuotasRequest{Strict: true}
		for _, part := range alterQuota(entity).Entries[0].Entity {
			filter := quotaFilter{EntityType: part.Type, Match: part.Name}
			if part.Name == nil {
				filter.MatchType = kmsg.QuotasMatchTypeDefault
			}
			req.Components = append(req.Components, filter)
		}
		rig.Eventually(s.t, func() error {
			if got := rig.Ask[*kmsg.DescribeClientQuotasResponse](rig.Dial(s.t, s.address()), req).Entries; len(got) != want {
				return fmt.Errorf("%s has the quotas %v", entity, got)
			}
			return nil
		})
	}
	s.check("set "+key, alterQuota(entity, quotaOp{Key: key, Value: value}), varies(`^ThrottleMillis`)) // it may meet its own quota
	await(1)
	return func() {
		clear(s.conns) // they may be muted
		s.ask(alterQuota(entity, quotaOp{Key: key, Remove: true}))
		await(0)
	}
}

func TestAlterClientQuotas(t *testing.T) {
	single.eachVersion(t, kmsg.AlterClientQuotas, func(s *side, _ int16) {
		check := func(label, entity string, ops []quotaOp, rules ...rule) {
			s.check(label, with(alterQuota(entity, ops...), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }), rules...)
		}
		rate := quotaOp{Key: "producer_byte_rate", Value: 1000}
		for _, entity := range []string{"user=a", "user", "client-id=a", "client-id,user=a", "ip=127.0.0.9", "user=", "", "group=a", "user=a,ip"} {
			check("the entity "+entity, entity, []quotaOp{rate})
		}
		for _, key := range []string{"producer_byte_rate", "consumer_byte_rate", "request_percentage", "controller_mutation_rate", "connection_creation_rate", "nonsense"} {
			for _, entity := range []string{"user=a", "ip"} {
				for _, value := range []float64{-1, 0, 0.5, 1, 1 << 31, 1e19} {
					check(fmt.Sprint(key, "=", value, " for ", entity), entity, []quotaOp{{Key: key, Value: value}})
				}
				check("removing "+key, entity, []quotaOp{{Key: key, Remove: true}})
			}
		}
		check("no change", "user=a", nil)
		check("a key twice", "user=a", []quotaOp{rate, rate})
		check("not a number", "user=a", []quotaOp{{Key: "request_percentage", Value: math.NaN()}})
		check("a host's name", "ip=localhost", []quotaOp{{Key: "connection_creation_rate", Value: 1}}, differs("quota-addresses", `ErrorCode`))
		s.check("nothing", &kmsg.AlterClientQuotasRequest{})
		s.check("only validated", describeQuotas(exactly("user", "a")))
	})
}

func TestDescribeClientQuotas(t *testing.T) {
	single.eachVersion(t, kmsg.DescribeClientQuotas, func(s *side, _ int16) {
		for _, entity := range []string{"user=described", "user=described,client-id=app", "client-id=app,user"} {
			defer s.setQuota(entity, "request_percentage", 12.5)()
		}
		defer s.setQuota("ip=127.0.0.9", "connection_creation_rate", 7)()
		anyOf := func(quotaType string) quotaFilter {
			return quotaFilter{EntityType: quotaType, MatchType: kmsg.QuotasMatchTypeAny}
		}
		filters := map[string][]quotaFilter{
			"all": nil, "a user": {exactly("user", "described")}, "any user": {anyOf("user")}, "an address": {anyOf("ip")},
			"the default user": {{EntityType: "user", MatchType: kmsg.QuotasMatchTypeDefault}}, "an empty name": {exactly("user", "")},
			"both": {anyOf("user"), exactly("client-id", "app")}, "a type twice": {anyOf("user"), anyOf("user")},
			"an address and a user": {anyOf("ip"), anyOf("user")}, "no type": {anyOf("")}, "an unknown type": {anyOf("group")},
			"no name": {{EntityType: "user"}}, "an unknown match": {{EntityType: "user", MatchType: 3}},
			"a needless name": {{EntityType: "user", MatchType: kmsg.QuotasMatchTypeAny, Match: new("a")}},
		}
		s.check("one entity", with(describeQuotas(anyOf("ip")), func(r *kmsg.DescribeClientQuotasRequest) { r.Strict = true }))
		for _, label := range slices.Sorted(maps.Keys(filters)) {
			for _, strict := range []bool{false, true} {
				resp := s.ask(&kmsg.DescribeClientQuotasRequest{Components: filters[label], Strict: strict}).(*kmsg.DescribeClientQuotasResponse)
				for _, entry := range resp.Entries { // Kafka's order is that of hash tables
					slices.SortFunc(entry.Entity, func(a, b kmsg.DescribeClientQuotasResponseEntryEntity) int { return strings.Compare(a.Type, b.Type) })
				}
				slices.SortFunc(resp.Entries, func(a, b kmsg.DescribeClientQuotasResponseEntry) int {
					return strings.Compare(fmt.Sprint(s.aliases.flatten(a)), fmt.Sprint(s.aliases.flatten(b)))
				})
				s.note(fmt.Sprint(label, ", strict: ", strict), resp)
			}
		}
	})
}

// TestThrottles gives the throttle times in units that are far longer than a request takes.
func TestThrottles(t *testing.T) {
	single.compare(t, func(s *side) {
		a, large := s.create(rig.Topic{Name: "a", Config: keepForever}), encode(batch.NoProducer, batch.None, records(strings.Repeat("x", 100_000))...)
		throttled := func(label string, req kmsg.Request, unitMs int32, rules ...rule) {
			clear(s.conns)
			resp := s.ask(req)
			ms, _ := resp.(kmsg.ThrottleResponse).Throttle()
			resp.(kmsg.SetThrottleResponse).SetThrottle((ms + unitMs/2) / unitMs)
			s.note(label, resp, rules...)
		}
		// Kafka shows a quota a moment before it enforces it.
		enforce := func(key string, value float64) (remove func()) {
			remove = s.setQuota("client-id=rig", key, value)
			s.setQuota("client-id=later", key, value)()
			return remove
		}

		remove := enforce("producer_byte_rate", 100)
		throttled("a produce", a.produce(0, large), 100_000)
		remove()

		remove = enforce("consumer_byte_rate", 100)
		throttled("a fetch", a.fetch(0), 100_000, differs("throttled-fetch", `^Topics`))
		remove()

		remove = enforce("controller_mutation_rate", 0.01)
		s.pin(kmsg.CreateTopics, 4)
		throttled("ten partitions, by an old client", rig.Topic{Name: s.name("b"), Partitions: 10}.CreateRequest(), 100_000)
		s.pin(kmsg.CreateTopics, 7)
		throttled("one more", rig.Topic{Name: s.name("c")}.CreateRequest(), 100_000)
		remove()

		remove = enforce("request_percentage", 1e-9)
		s.await(metadataOf(), `^ThrottleMillis=1000$`)
		remove()
	})
}
