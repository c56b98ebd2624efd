package metadata

// The features that a cluster can finalize. One that is not finalized is at level 0.
const (
	// VersionFeature gates the records and fields that may be written.
	VersionFeature     = "metadata.version"
	TransactionFeature = "transaction.version"
	GroupFeature       = "group.version"
)

// LatestVersion is the highest metadata version that this release reads, and the one a new cluster starts at.
const LatestVersion int16 = 1

// LatestTransactionVersion is the level of transactions that a new cluster starts at. Brokers serve both protocols
// at any level: it tells clients which to use.
const LatestTransactionVersion int16 = 2

// LatestGroupVersion is the level of groups that a new cluster starts at. At 0 the consumer protocol is refused.
const LatestGroupVersion int16 = 1

// Range is the levels of a feature that a node supports. The zero value supports only "not finalized".
type Range struct {
	Min int16 `cbor:"1,keyasint"`
	Max int16 `cbor:"2,keyasint"`
}

// Contains reports whether level is supported.
func (r Range) Contains(level int16) bool { return r.Min <= level && level <= r.Max }

// SupportedFeatures returns the features that this release can run above level 0.
func SupportedFeatures() map[string]Range {
	return map[string]Range{
		VersionFeature: {Min: 1, Max: LatestVersion}, TransactionFeature: {Max: LatestTransactionVersion}, GroupFeature: {Max: LatestGroupVersion},
	}
}
