package protocol

import "github.com/twmb/franz-go/pkg/kmsg"

// LinkTag is the tagged field that links add to Kafka's messages and records. Kafka skips it. docs/formats.md
// says what it holds in each.
const LinkTag = 10000

// OperatorSoftware is the client software name of a tool that works on a cluster's machines. A standby shows it its own
// brokers and partitions, where others are shown the primary's.
const OperatorSoftware = "klamm-operator"

// LinkTagOf returns the value of LinkTag, if it is there.
func LinkTagOf(tags *kmsg.Tags) (value []byte, ok bool) {
	tags.Each(func(tag uint32, bytes []byte) {
		if tag == LinkTag {
			value, ok = bytes, true
		}
	})
	return value, ok
}
