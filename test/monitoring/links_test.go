package monitoring

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
)

func TestLinksInChromium(t *testing.T) {
	t.Parallel()
	hub, east, west := startCluster(t, 1), startCluster(t, 1), startCluster(t, 1)
	for name, source := range map[string]*cluster{"east": east, "west": west} {
		source.create("orders", 2, 1)
		source.write(&kgo.Record{Topic: "orders", Value: []byte("from the " + name)})
		hub.link(admin.LinkCommand{Verb: admin.LinkCreate, Name: name, Source: &source.Node(1).Address, Prefix: name + "."})
	}
	standby := layOut(t, 1, map[string]string{"node.id": "11"})
	standby.Node(1).Properties["controller.quorum.voters"] = "11@" + standby.Node(1).ControllerAddress
	standby.start()
	standby.link(admin.LinkCommand{Verb: admin.LinkCreate, Name: "pair", Source: &hub.Node(1).Address, Standby: true})

	b := newBrowser(t)
	b.open(hub.url(1) + "/links")
	b.sees("tbody", `^east Running Topic link \S+ 1 0 .* pair Running Standby link .* west Running`)
	hub.link(admin.LinkCommand{Verb: admin.LinkPause, Name: "west"})
	b.awaitValue(`document.querySelector("#topology").textContent.replace(/\s+/g, " ")`,
		"east lag 0 pair west paused "+east.Node(1).Address+" source .* standby .* source This cluster primary")
	b.inspect("links")
	b.follow(`a[href="/link?name=east"]`)
	b.sees("#mirrors tbody", "^east.orders orders 2 0 ")
	b.follow("#mirrors a")
	b.follow(`.tabs a[href$="/messages"]`)
	b.choose("[name=from]", "live") // a mirror has no lag either before its first fetch
	b.follow("[name=q]")
	b.sees("#records", "from the east")

	_, err := east.admin.DeleteTopic(t.Context(), "orders")
	must(t, err)
	east.create("orders", 2, 1)
	b.open(hub.url(1) + "/link?name=east")
	b.sees("#summary", "State Halted")
	b.sees("#troubles", "east.orders, partition 0 .*deleted")
	b.inspect("link")
	b.open(hub.url(1))
	b.sees("#health", "needs attention Link east is halted")

	b.open(standby.url(1) + "/topics")
	b.sees("#standby", "its role is “standby”.*"+hub.Node(1).Address)
	b.sees("aside nav", "^Links$")
	b.sees("tbody", `^pair Running Standby link \S+ \d+ 0 \d+ s$`)
	b.inspect("standby")
	standby.link(admin.LinkCommand{Verb: admin.LinkSwitchover, Name: "pair"})
	b.open(standby.url(1) + "/brokers")
	b.sees("#brokers tbody", "^Broker 11 Up")
}
