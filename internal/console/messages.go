package console

import (
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// maxBrowsedPartitions is the most that are read together. The address holds an offset for each.
	maxBrowsedPartitions = 256
	tailRows             = 200
	listedFieldBytes     = 4 << 10
	wholeFieldBytes      = 1 << 20
)

type messagesPage struct {
	Topic topicRow
	*admin.Page
	// Partition is the one that is read, or empty for all.
	Partition  string
	IsBackward bool
	IsLive     bool
	// More is the address of the next page. Tail is that of what is appended after this one.
	More, Tail string
	// HasSkipped says that more has been appended than a step of the tail shows.
	HasSkipped bool
}

func showMessages(v *visit) (any, error) {
	t, err := v.topic()
	if err != nil {
		return nil, err
	}
	p := &messagesPage{Topic: newTopicRow(*t), IsLive: v.Field("from") == "live"}
	partitions, err := p.choosePartitions(v)
	if err != nil {
		return nil, err
	}
	browse := admin.Browse{Limit: pageRows, Contains: v.Raw("q"), WithUncommitted: v.Field("uncommitted") != "", MaxFieldBytes: listedFieldBytes}
	if browse.From, browse.IsBackward, err = startOf(v, t, partitions); err != nil {
		return nil, err
	}
	if v.Field("cursor") != "" {
		cursor, err := parseCursor(v.Field("cursor"), partitions)
		if err != nil {
			return nil, err
		} else if p.IsLive {
			browse.Floor, browse.Limit = cursor, tailRows
		} else {
			browse.From = cursor
		}
	}
	if p.Page, err = browse.Read(v.ctx, v.client, t); err != nil {
		return nil, err
	}
	p.IsBackward, p.HasSkipped = browse.IsBackward, p.HasMore && browse.Floor != nil
	if p.IsLive {
		for _, index := range p.Offline {
			if p.Ends[index] = admin.Latest; browse.Floor != nil {
				p.Ends[index] = browse.Floor[index]
			}
		}
		p.Tail = v.With("cursor", formatCursor(p.Ends, partitions))
	} else if p.HasMore {
		p.More = v.With("cursor", formatCursor(p.Next, partitions))
	}
	return p, nil
}

func (p *messagesPage) choosePartitions(v *visit) (partitions []int32, err error) {
	count := len(p.Topic.Partitions)
	if v.Field("partition") != "" || count > maxBrowsedPartitions {
		index, err := v.number("partition", 0, 0, int64(count-1))
		p.Partition = strconv.FormatInt(index, 10)
		return []int32{int32(index)}, err
	}
	for index := range int32(count) {
		partitions = append(partitions, index)
	}
	return partitions, nil
}

// startOf returns where the first page begins.
func startOf(v *visit, t *admin.Topic, partitions []int32) (from admin.Cursor, isBackward bool, err error) {
	offset, found := admin.Latest, admin.Offsets{}
	switch v.Field("from") {
	case "", "newest", "live":
		isBackward = true
	case "oldest":
		offset = admin.Earliest
	case "offset":
		offset, err = v.number("offset", 0, 0, math.MaxInt64)
	case "time":
		found, err = offsetsAtTime(v, t, partitions)
	default:
		err = invalidf("Messages are read from newest, oldest, offset, time or live, not from %q.", v.Field("from"))
	}
	from = admin.Cursor{}
	for _, index := range partitions {
		from[index] = offset
	}
	for tp, offset := range found {
		from[tp.Partition] = offset // -1, for no such record, is Latest
	}
	return from, isBackward, err
}

func offsetsAtTime(v *visit, t *admin.Topic, partitions []int32) (admin.Offsets, error) {
	timeMs, err := v.timeMs("time")
	if err != nil {
		return nil, err
	}
	var online []protocol.TopicPartition
	for _, index := range partitions {
		if t.Partitions[index].Leader >= 0 {
			online = append(online, protocol.TopicPartition{Topic: t.Name, Partition: index})
		}
	}
	return admin.ListOffsets(v.ctx, v.client, online, admin.OffsetQuery{TimeMs: timeMs})
}

// formatCursor lists the offsets in the order of the partitions.
func formatCursor(cursor admin.Cursor, partitions []int32) string {
	offsets := make([]string, len(partitions))
	for i, index := range partitions {
		offsets[i] = strconv.FormatInt(cursor[index], 10)
	}
	return strings.Join(offsets, "_")
}

// parseCursor begins a partition that has been added meanwhile at its start.
func parseCursor(text string, partitions []int32) (cursor admin.Cursor, err error) {
	cursor = admin.Cursor{}
	offsets := strings.Split(text, "_")
	for i, index := range partitions {
		if cursor[index] = admin.Earliest; i >= len(offsets) {
			continue
		}
		if cursor[index], err = strconv.ParseInt(offsets[i], 10, 64); err != nil {
			return nil, invalidf("The cursor in this address is damaged: %q is not an offset.", offsets[i])
		}
	}
	return cursor, nil
}

type messagePage struct {
	Topic  topicRow
	Record admin.Record
}

func showMessage(v *visit) (any, error) {
	t, err := v.topic()
	if err != nil {
		return nil, err
	}
	partition, partitionErr := strconv.ParseUint(v.r.PathValue("partition"), 10, 31)
	offset, offsetErr := strconv.ParseUint(v.r.PathValue("offset"), 10, 62)
	if partitionErr != nil || offsetErr != nil || partition >= uint64(len(t.Partitions)) {
		return nil, refusef(http.StatusNotFound, "This topic has no such partition and offset.")
	}
	browse := admin.Browse{From: admin.Cursor{int32(partition): int64(offset)}, Limit: 1, WithUncommitted: true, MaxFieldBytes: wholeFieldBytes}
	found, err := browse.Read(v.ctx, v.client, t)
	switch {
	case err != nil:
		return nil, err
	case len(found.Offline) > 0:
		return nil, refusef(http.StatusServiceUnavailable, "No leader answers for partition %d.", partition)
	case len(found.Records) == 0 || found.Records[0].Offset != int64(offset):
		return nil, refusef(http.StatusNotFound, "Partition %d has no record at offset %d. It is yet to come, or was deleted or compacted.", partition, offset)
	}
	return &messagePage{Topic: newTopicRow(*t), Record: found.Records[0]}, nil
}
