package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

// overviewRows is how many problems, topics and groups the overview names.
const overviewRows = 5

type overview struct {
	// Health is nil for a user who may not describe the cluster.
	Health             *admin.Health
	Problems           []string
	MoreProblems       int
	Topics, Partitions int
	Now                admin.Rate
	Busiest            []named[admin.Rate]
	Behind             []named[admin.Lag]
	// Address is where to send a first message.
	Address string
}

type named[T any] struct {
	Name  string
	Value T
}

func showOverview(v *visit) (any, error) {
	activity, err := admin.ClusterActivity(v.ctx, v.client, admin.ActivityRequest{Topics: true, Groups: true})
	if err != nil {
		return nil, err
	}
	o := &overview{Address: v.site.Node.BrokerAddress()}
	for _, rate := range activity.Topics {
		o.Now = o.Now.Plus(rate)
	}
	maps.DeleteFunc(activity.Topics, func(topic string, _ admin.Rate) bool { return protocol.IsInternalTopic(topic) })
	o.Busiest = highest(activity.Topics, func(r admin.Rate) float64 { return r.BytesIn + r.BytesOut })
	o.Behind = highest(activity.Groups, func(l admin.Lag) float64 { return float64(l.Records) })

	if !admin.MayDescribeCluster(v.ctx, v.client) {
		return o, nil
	}
	if o.Health, err = admin.CheckHealth(v.ctx, v.client); err != nil {
		return nil, err
	}
	h := o.Health
	o.Topics, o.Partitions = h.Topics-h.InternalTopics, h.Partitions-h.InternalPartitions
	links, _ := v.links("") // what keeps them from being read is among the problems already
	for _, link := range links {
		if link.Tone() == "bad" {
			h.Problems = append(h.Problems, fmt.Sprintf("Link %s is %s. Its page says why.", link.Name, link.State))
		}
	}
	o.Problems = h.Problems[:min(len(h.Problems), overviewRows)]
	o.MoreProblems = len(h.Problems) - len(o.Problems)
	for _, b := range h.Brokers {
		if !b.Fenced {
			o.Address = cmp.Or(o.Address, protocol.Address(b.Host, b.Port))
		}
	}
	return o, nil
}

func highest[T any](all map[string]T, measure func(T) float64) (top []named[T]) {
	names := slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		return cmp.Or(cmp.Compare(measure(all[b]), measure(all[a])), cmp.Compare(a, b))
	})
	for _, name := range names[:min(len(names), overviewRows)] {
		top = append(top, named[T]{name, all[name]})
	}
	return top
}

// chart holds columns by name. The column "time" is in seconds since 1970.
type chart map[string][]float64

func (c chart) add(timeMs int64, values map[string]float64) {
	c["time"] = append(c["time"], float64(timeMs)/1000)
	for name, value := range values {
		c[name] = append(c[name], value)
	}
}

func showThroughput(v *visit) (any, error) {
	activity, err := admin.ClusterActivity(v.ctx, v.client, admin.ActivityRequest{Throughput: true})
	c := chart{}
	for _, point := range activity.Throughput {
		c.add(point.TimeMs, map[string]float64{"records": point.Rate.Records, "in": point.Rate.BytesIn, "out": point.Rate.BytesOut})
	}
	return c, err
}

func showLag(v *visit) (any, error) {
	activity, err := admin.ClusterActivity(v.ctx, v.client, admin.ActivityRequest{LagOf: v.groupName()})
	c := chart{}
	for _, point := range activity.Lag {
		c.add(point.TimeMs, map[string]float64{"lag": float64(point.Records)})
	}
	return c, err
}
