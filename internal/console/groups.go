package console

import (
	"cmp"
	"slices"

	"github.com/klamm-io/klamm/internal/admin"
)

type groupRow struct {
	admin.ListedGroup
	Lag *admin.Lag
}

type groupsPage struct {
	Groups list[groupRow]
	// Gap says why some may be missing.
	Gap string
}

func showGroups(v *visit) (any, error) {
	p := &groupsPage{}
	groups, err := admin.ListGroups(v.ctx, v.client)
	if err != nil {
		p.Gap = sentence(err)
	}
	activity, err := admin.ClusterActivity(v.ctx, v.client, admin.ActivityRequest{Groups: true})
	groups = search(v, groups, func(g admin.ListedGroup) string { return g.Name })
	if v.Field("sort") == "lag" {
		slices.SortStableFunc(groups, func(a, b admin.ListedGroup) int {
			return cmp.Compare(activity.Groups[b.Name].Records, activity.Groups[a.Name].Records)
		})
	}
	p.Groups = mapRows(paginate(v, "page", groups), func(g admin.ListedGroup) groupRow { return groupRow{g, known(activity.Groups, g.Name)} })
	return p, err
}

// groupName takes the name as it is, and only from the address.
func (v *visit) groupName() string { return v.r.URL.Query().Get("name") }

type groupPage struct {
	Group     *admin.Group
	Members   list[admin.Member]
	Positions list[positionRow]
	// Lag is nil until the group has committed, and while a partition's end is not known.
	Lag *int64
	// Sampled is the coordinator's latest measurement, if it has one.
	Sampled *admin.Lag
}

type positionRow struct {
	admin.Position
	Member *admin.Member
}

func (v *visit) group() (*admin.Group, []admin.Position, error) {
	g, err := admin.DescribeGroup(v.ctx, v.client, v.groupName())
	if err != nil {
		return nil, nil, err
	}
	topics, err := admin.ListTopics(v.ctx, v.client)
	if err != nil {
		return nil, nil, err
	}
	positions, err := g.Positions(v.ctx, v.client, topics)
	if positions == nil {
		return nil, nil, err
	}
	return g, positions, nil // an end that a leader has not told is shown as not known
}

func showGroup(v *visit) (any, error) {
	g, positions, err := v.group()
	if err != nil {
		return nil, err
	}
	p := &groupPage{Group: g, Members: paginate(v, "members", g.Members)}
	for _, position := range positions {
		if position.Lag != nil {
			p.Lag = new(*cmp.Or(p.Lag, new(int64)) + max(*position.Lag, 0))
		} else if position.Offset != nil {
			p.Lag = nil
			break
		}
	}
	p.Positions = mapRows(paginate(v, "page", positions), func(position admin.Position) positionRow {
		row := positionRow{Position: position}
		if i := slices.IndexFunc(g.Members, func(m admin.Member) bool { return position.MemberID != nil && m.ID == *position.MemberID }); i >= 0 {
			row.Member = &g.Members[i]
		}
		return row
	})
	activity, err := admin.ClusterActivity(v.ctx, v.client, admin.ActivityRequest{LagOf: g.Name})
	if n := len(activity.Lag); n > 0 {
		p.Sampled = &activity.Lag[n-1]
	}
	return p, err
}

func deleteGroup(v *visit) (string, error) {
	if err := v.confirm(v.groupName()); err != nil {
		return "", err
	}
	_, err := admin.DeleteGroups(v.ctx, v.client, v.groupName())
	return done("/groups", "group-deleted"), err
}
