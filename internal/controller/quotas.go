package controller

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// quotaTypes are the types of an entity's parts, as requests name them.
var quotaTypes = []string{"user", "client-id", "ip"}

// quotaPart returns nil for an unknown type.
func quotaPart(entity *metadata.QuotaEntity, quotaType string) *metadata.QuotaName {
	if i := slices.Index(quotaTypes, quotaType); i >= 0 {
		return []*metadata.QuotaName{&entity.User, &entity.ClientID, &entity.IP}[i]
	}
	return nil
}

// quotaName gives an address the one spelling under which connections look it up.
func quotaName(quotaType string, name *string) metadata.QuotaName {
	if name == nil {
		return metadata.QuotaName{IsSet: true}
	}
	if address, err := netip.ParseAddr(*name); err == nil && quotaType == "ip" {
		return metadata.QuotaName{IsSet: true, Name: address.Unmap().WithZone("").String()}
	}
	return metadata.QuotaName{IsSet: true, Name: *name}
}

// quotaBounds bounds a value, which must also be above zero.
type quotaBounds struct {
	most    float64
	isWhole bool
}

var (
	clientQuotaKeys = map[string]quotaBounds{
		metadata.ProducerByteRate: {math.MaxInt64, true}, metadata.ConsumerByteRate: {math.MaxInt64, true},
		metadata.RequestPercentage: {math.MaxFloat64, false}, metadata.ControllerMutationRate: {math.MaxFloat64, false},
	}
	addressQuotaKeys = map[string]quotaBounds{metadata.ConnectionCreationRate: {math.MaxInt32, true}}
)

func invalidQuota(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

// AlterClientQuotas changes each entity wholly or not at all.
func (c *Controller) AlterClientQuotas(image *metadata.Image, req *kmsg.AlterClientQuotasRequest) (Decision, *kmsg.AlterClientQuotasResponse) {
	x, resp := c.begin(image), req.ResponseKind().(*kmsg.AlterClientQuotasResponse)
	mentions := map[metadata.QuotaEntity]int{}
	for _, entry := range req.Entries {
		if entity, err := ReadQuotaEntity(entry.Entity); err == nil {
			mentions[entity]++
		}
	}
	for _, entry := range req.Entries {
		entity, err := ReadQuotaEntity(entry.Entity)
		if err == nil && mentions[entity] > 1 {
			err = invalidQuota("The request names this entity more than once.")
		}
		if err == nil {
			err = x.alterQuota(entity, entry.Ops)
		}
		resp.Entries = append(resp.Entries, QuotaOutcome(entry, err))
	}
	return x.decideUnless(req.ValidateOnly), resp
}

// QuotaOutcome returns the answer to one entry of an AlterClientQuotas request.
func QuotaOutcome(entry kmsg.AlterClientQuotasRequestEntry, err error) kmsg.AlterClientQuotasResponseEntry {
	result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	for _, part := range entry.Entity {
		result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
	}
	return result
}

// ReadQuotaEntity checks an entity as Kafka's messages have it.
func ReadQuotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (entity metadata.QuotaEntity, err error) {
	for _, given := range parts {
		part := quotaPart(&entity, given.Type)
		switch {
		case part == nil:
			return entity, invalidQuota("The entity type %.100q is not one of: %s.", given.Type, strings.Join(quotaTypes, ", "))
		case part.IsSet:
			return entity, invalidQuota("The entity has the type %s twice.", given.Type)
		case given.Name != nil && (*given.Name == "" || len(*given.Name) > math.MaxInt16):
			return entity, invalidQuota("The name of a %s must have 1 to %d bytes. The default has none.", given.Type, math.MaxInt16)
		}
		*part = quotaName(given.Type, given.Name)
	}
	_, notAnAddress := netip.ParseAddr(entity.IP.Name)
	switch {
	case len(parts) == 0:
		return entity, invalidQuota("The entity is empty.")
	case entity.IP.IsSet && len(parts) > 1:
		return entity, invalidQuota("An ip cannot be combined with a user or a client-id.")
	case entity.IP.Name != "" && notAnAddress != nil:
		return entity, invalidQuota("%.100q is not an IP address.", entity.IP.Name)
	}
	return entity, nil
}

func (x *change) alterQuota(entity metadata.QuotaEntity, ops []kmsg.AlterClientQuotasRequestEntryOp) error {
	keys := clientQuotaKeys
	if entity.IP.IsSet {
		keys = addressQuotaKeys
	}
	values, seen := map[string]float64{}, map[string]bool{}
	maps.Copy(values, x.Quota(entity))
	for _, op := range ops {
		switch bounds, isKnown := keys[op.Key]; {
		case seen[op.Key]:
			return invalidQuota("The key %.100q is given twice.", op.Key)
		case op.Remove:
			delete(values, op.Key)
		case !isKnown:
			return invalidQuota("%.100q is not one of this entity's quotas: %s.", op.Key, strings.Join(slices.Sorted(maps.Keys(keys)), ", "))
		case math.IsNaN(op.Value) || op.Value <= 0 || op.Value > bounds.most:
			return invalidQuota("%s must be above 0 and at most %g, not %g.", op.Key, bounds.most, op.Value)
		case bounds.isWhole && op.Value != math.Trunc(op.Value):
			return invalidQuota("%s must be a whole number, not %g.", op.Key, op.Value)
		default:
			values[op.Key] = op.Value
		}
		seen[op.Key] = true
	}
	if !maps.Equal(values, x.Quota(entity)) {
		x.emit(metadata.Record{Quota: &metadata.Quota{Entity: entity, Values: values}})
	}
	return nil
}

// DescribeClientQuotas returns the quotas whose entities match a filter.
func DescribeClientQuotas(image *metadata.Image, req *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	resp := req.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	if err := checkQuotaFilter(req.Components); err != nil {
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		return resp
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for quota := range image.Quotas() {
		misses := func(c kmsg.DescribeClientQuotasRequestComponent) bool {
			part := quotaPart(&quota.Entity, c.EntityType)
			isBlank := c.Match != nil && *c.Match == "" // no name is, and this must not pass for the default
			return !part.IsSet || c.MatchType != kmsg.QuotasMatchTypeAny && (isBlank || *part != quotaName(c.EntityType, c.Match))
		}
		if slices.ContainsFunc(req.Components, misses) {
			continue
		}
		if entry := describeQuota(quota); !req.Strict || len(entry.Entity) == len(req.Components) {
			resp.Entries = append(resp.Entries, entry)
		}
	}
	return resp
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	var named metadata.QuotaEntity
	for _, c := range components {
		switch part := quotaPart(&named, c.EntityType); {
		case c.EntityType == "":
			return invalidQuota("An entity type of the filter is empty.")
		case part == nil:
			return protocol.Errorf(kerr.UnsupportedVersion, "The entity type %.100q is not one of: %s.", c.EntityType, strings.Join(quotaTypes, ", "))
		case part.IsSet:
			return invalidQuota("The filter has the type %s twice.", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return invalidQuota("The match type %d is unknown.", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return invalidQuota("An exact match needs a name, and no other match takes one.")
		default:
			part.IsSet = true
		}
	}
	if named.IP.IsSet && len(components) > 1 {
		return invalidQuota("An ip cannot be combined with a user or a client-id.")
	}
	return nil
}

func describeQuota(quota metadata.Quota) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for _, quotaType := range quotaTypes {
		if part := quotaPart(&quota.Entity, quotaType); part.Name != "" {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: quotaType, Name: &part.Name})
		} else if part.IsSet {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: quotaType})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(quota.Values)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: quota.Values[key]})
	}
	return entry
}
