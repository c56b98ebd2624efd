package metadata

import (
	"cmp"
	"iter"
)

// The keys of a quota's values. The last is an address's only one.
const (
	ProducerByteRate       = "producer_byte_rate"
	ConsumerByteRate       = "consumer_byte_rate"
	RequestPercentage      = "request_percentage"
	ControllerMutationRate = "controller_mutation_rate"
	ConnectionCreationRate = "connection_creation_rate"
)

// QuotaName is one part of an entity. The zero value is absent; one that is set and has no name is the default.
type QuotaName struct {
	IsSet bool   `cbor:"1,keyasint,omitempty"`
	Name  string `cbor:"2,keyasint,omitempty"`
}

// QuotaEntity is whom a quota is for: a user, a client id, the two together, or an address.
type QuotaEntity struct {
	User     QuotaName `cbor:"1,keyasint,omitempty"`
	ClientID QuotaName `cbor:"2,keyasint,omitempty"`
	IP       QuotaName `cbor:"3,keyasint,omitempty"`
}

// Quota holds all the values of one entity. As a record, one without values is a removal.
type Quota struct {
	Entity QuotaEntity        `cbor:"1,keyasint"`
	Values map[string]float64 `cbor:"2,keyasint,omitempty"`
}

func (n QuotaName) compare(other QuotaName) int {
	switch {
	case n.IsSet == other.IsSet:
		return cmp.Compare(n.Name, other.Name)
	case n.IsSet:
		return 1
	}
	return -1
}

func quotaLess(a, b Quota) bool {
	return cmp.Or(a.Entity.User.compare(b.Entity.User), a.Entity.ClientID.compare(b.Entity.ClientID), a.Entity.IP.compare(b.Entity.IP)) < 0
}

// Quotas yields the quotas in order of their entities.
func (m *Image) Quotas() iter.Seq[Quota] { return m.quotas.from(Quota{}) }

// NumQuotas returns the number of entities that have a quota.
func (m *Image) NumQuotas() int { return m.quotas.len() }

// Quota returns the values of that very entity, or nil.
func (m *Image) Quota(entity QuotaEntity) map[string]float64 {
	found, _ := m.quotas.get(Quota{Entity: entity})
	return found.Values
}

func (d *Draft) setQuota(quota Quota) {
	if d.quotas = d.quotas.writable(d, quotaLess); len(quota.Values) == 0 {
		d.quotas.tree.Delete(quota)
	} else {
		d.quotas.tree.ReplaceOrInsert(quota)
	}
}
