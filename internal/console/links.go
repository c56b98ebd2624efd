package console

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/metadata"
)

// linkRow is a link as this cluster sees it.
type linkRow struct{ admin.Link }

// IsOutgoing reports whether this cluster is the link's source, which it knows only of a standby link.
func (l linkRow) IsOutgoing() bool {
	return l.Role == metadata.Primary.String() || l.Role == metadata.Yielding.String()
}

// Tone returns the class that colours the link's state.
func (l linkRow) Tone() string {
	return map[string]string{"running": "good", "paused": "warn", "halted": "bad", "failing": "bad"}[l.State]
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// links asks the seeds themselves: on a standby, Metadata would lead to the primary.
func (v *visit) links(name string) (rows []linkRow, err error) {
	for _, address := range v.site.Node.Seeds() {
		broker := v.client.Private(address)
		var report *admin.LinkReport
		report, err = admin.CommandLinks(v.ctx, broker, admin.LinkCommand{Verb: admin.LinkStatus, Name: name})
		if broker.Close(); err == nil {
			for _, link := range report.Links {
				rows = append(rows, linkRow{link})
			}
			break
		}
	}
	return rows, err
}

type linksPage struct {
	Links    list[linkRow]
	Topology topology
	// Standby is the link that keeps this cluster from serving clients, if one does.
	Standby *linkRow
}

func showLinks(v *visit) (any, error) {
	links, err := v.links("")
	p := &linksPage{}
	for _, link := range links {
		if link.Role != "" && link.Role != metadata.Primary.String() {
			p.Standby = &link
		}
	}
	if p.Standby != nil { // its topic links are the primary's, and idle here
		links = []linkRow{*p.Standby}
	}
	p.Links = paginate(v, "page", search(v, links, func(l linkRow) string { return l.Name + " " + l.Source }))
	p.Topology = drawTopology(p.Links.Rows)
	return p, err
}

type linkPage struct {
	Link     linkRow
	Mirrors  list[admin.Mirror]
	Troubles list[named[string]] // by partition, or by a topic that is not copied
}

func showLink(v *visit) (any, error) {
	name := v.Field("name")
	links, err := v.links("")
	if err == nil && !slices.ContainsFunc(links, func(l linkRow) bool { return l.Name == name }) {
		err = admin.NotFound("link", name, nil)
	}
	if err == nil {
		links, err = v.links(name)
	}
	if err != nil {
		return nil, err
	}
	link := links[0]
	var troubles []named[string]
	for _, mirror := range link.Mirrors {
		for _, p := range mirror.Partitions {
			if text := strings.TrimSpace(p.Halted + " " + p.Problem + " " + p.Warning); text != "" {
				troubles = append(troubles, named[string]{mirror.Topic + ", partition " + formatCount(int64(p.Partition)), text})
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(link.Skipped)) {
		troubles = append(troubles, named[string]{topic + " is not copied", link.Skipped[topic]})
	}
	mirrors := search(v, link.Mirrors, func(m admin.Mirror) string { return m.Topic + " " + m.Source })
	return &linkPage{Link: link, Mirrors: paginate(v, "page", mirrors), Troubles: paginate(v, "troubles", troubles)}, nil
}
