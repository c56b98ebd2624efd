package console

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

type resetPage struct {
	Group  *admin.Group
	Topics []string

	// The rest is the preview, once a target is chosen.
	Moves             list[move]
	Repeated, Skipped int64
	// Plan is what the form sends back, so that exactly the offsets of the preview are committed.
	Plan string
}

type move struct {
	protocol.TopicPartition
	From *int64
	To   int64
	// IsClamped says that the offset asked for is outside the log.
	IsClamped bool
}

// Change returns how far the offset moves, or 0 if there was none.
func (m move) Change() int64 {
	if m.From == nil {
		return 0
	}
	return m.To - *m.From
}

func showReset(v *visit) (any, error) {
	g, positions, err := v.group()
	if err != nil {
		return nil, err
	}
	p := &resetPage{Group: g}
	for _, position := range positions {
		p.Topics = append(p.Topics, position.Topic)
	}
	if p.Topics = slices.Compact(p.Topics); v.Field("to") != "" {
		if err := p.preview(v, positions); err != nil {
			v.Problem = sentence(err)
		}
	}
	return p, nil
}

func (p *resetPage) preview(v *visit, positions []admin.Position) error {
	target, err := resetTarget(v)
	if err != nil {
		return err
	}
	partition, err := v.number("partition", -1, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	committed := map[protocol.TopicPartition]*int64{}
	for _, position := range positions {
		if topic := v.Field("topic"); (topic == "" || topic == position.Topic) && (partition < 0 || int32(partition) == position.Partition) {
			committed[protocol.TopicPartition{Topic: position.Topic, Partition: position.Partition}] = position.Offset
		}
	}
	if len(committed) == 0 {
		return invalidf("The group has no offset in those partitions.")
	}
	offsets, outside, err := admin.PlanReset(v.ctx, v.client, p.Group.Name, admin.Sorted(committed), target)
	if err != nil {
		return err
	}
	var moves []move
	var plan strings.Builder
	for _, tp := range admin.Sorted(offsets) {
		m := move{TopicPartition: tp, From: committed[tp], To: offsets[tp], IsClamped: known(outside, tp) != nil}
		moves, p.Repeated, p.Skipped = append(moves, m), p.Repeated+max(-m.Change(), 0), p.Skipped+max(m.Change(), 0)
		fmt.Fprintln(&plan, tp.Topic, tp.Partition, m.To)
	}
	p.Moves, p.Plan = paginate(v, "page", moves), plan.String()
	return nil
}

func resetTarget(v *visit) (admin.ResetTarget, error) {
	switch to := v.Field("to"); to {
	case "oldest":
		return admin.ToTime(admin.Earliest), nil
	case "newest":
		return admin.ToTime(admin.Latest), nil
	case "time":
		timeMs, err := v.timeMs("time")
		return admin.ToTime(timeMs), err
	case "offset":
		offset, err := v.number("offset", 0, 0, math.MaxInt64)
		return admin.ToOffsets(func(protocol.TopicPartition) int64 { return offset }), err
	case "shift":
		shift, err := v.number("shift", 0, -math.MaxInt64, math.MaxInt64)
		return admin.ShiftBy(shift), err
	default:
		return nil, invalidf("Offsets are reset to oldest, newest, time, offset or shift, not to %q.", to)
	}
}

func resetOffsets(v *visit) (string, error) {
	if err := v.confirm(v.groupName()); err != nil {
		return "", err
	}
	offsets := admin.Offsets{}
	for line := range strings.Lines(v.Field("plan")) {
		var tp protocol.TopicPartition
		var offset int64
		if _, err := fmt.Sscan(line, &tp.Topic, &tp.Partition, &offset); err != nil || offset < 0 {
			return "", invalidf("The form's plan is damaged. Make the preview again.")
		}
		offsets[tp] = offset
	}
	g, err := admin.DescribeGroup(v.ctx, v.client, v.groupName())
	switch {
	case err != nil:
		return "", err
	case len(offsets) == 0:
		return "", invalidf("There is nothing to reset. Make a preview first.")
	case len(g.Members) > 0:
		return "", invalidf("Nothing was changed, since the group has %s. Stop its consumers first.", plural(len(g.Members), "member"))
	}
	return done(groupURL(g.Name), "offsets-reset"), admin.CommitOffsets(v.ctx, v.client, g.Name, offsets)
}
