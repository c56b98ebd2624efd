package monitoring

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
)

// markup would make an element, and run a script, on a page that took it for anything but text.
const markup = `<img id="injected" src=x onerror="console.error('injected')">`

// tour is one operator's visit to a cluster of three. Each step builds on those before.
type tour struct {
	*cluster
	*browser
	t *testing.T
}

func TestConsoleInChromium(t *testing.T) {
	t.Parallel()
	x := tour{startCluster(t, 3), newBrowser(t), t}
	x.emptyCluster()
	x.createsATopic()
	x.create("payments", 3, 3)
	x.create("shipments", 3, 3)
	x.create("page-views", 12, 2)
	x.keepBusy("billing", "payments", "shipments", "page-views")
	x.producesAndBrowses()
	x.tails()
	x.changesTheTopic()
	x.resetsAGroup()
	x.usesTheKeyboard()
	x.searchesDuringARefresh()
	x.watchesTheTraffic()
	x.losesABroker()
	x.deletesTheTopic()
	x.losesItsOwnNode()
}

func (x tour) emptyCluster() {
	x.open(x.url(1))
	x.sees("#health", "The cluster is healthy")
	x.sees("#first-message", "klamm console-producer --bootstrap-server "+x.Node(1).Address)
	x.inspect("overview-empty")
}

func (x tour) createsATopic() {
	x.follow(`nav a[href="/topics"]`)
	x.follow(`a[href="/new-topic"]`)
	x.fill("[name=name]", "orders", "[name=partitions]", "2", "[name=settings]", "retention.ms=soon")
	x.follow("[value=create]")
	x.sees("[role=alert]", "retention.ms")
	x.inspect("new-topic")
	x.fill("[name=settings]", "retention.ms=86400000") // the other fields are still filled in
	x.follow("[value=create]")
	x.sees("main", "The topic has been created.*In sync.*2 × 3 replicas")
}

func (x tour) producesAndBrowses() {
	var old []*kgo.Record
	for i := range 120 {
		at := time.Now().Add(time.Duration(i-200) * time.Minute)
		old = append(old, &kgo.Record{Topic: "orders", Partition: int32(i % 2), Timestamp: at, Key: fmt.Append(nil, "k", i), Value: fmt.Appendf(nil, `{"n":%d,"state":"new"}`, i)})
	}
	x.write(old...)
	x.write(&kgo.Record{Topic: "orders", Key: []byte("binary"), Value: []byte{0, 0xff, 'P', 'N', 'G'}})
	x.write(&kgo.Record{Topic: "orders", Key: []byte(markup), Value: []byte(markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}})

	x.open(x.url(2) + "/topics/orders/produce")
	x.fill("[name=key]", "typed", "[name=partition]", "1", "[name=value]", `{"id":12345678901234567890,"tags":["a"],"ok":true}`, "[name=headers]", "source: console")
	x.inspect("produce")
	x.follow("[value=produce]")
	x.sees("main", "The record has been stored. Partition 1 Offset 60 .*Headers source console")
	x.awaitValue(`document.querySelectorAll("pre")[1].innerText`, `^{\n  "id": 12345678901234567890,\n  "tags": \[\n    "a"\n  \],`)
	x.inspect("message")

	x.follow(`.tabs a[href$="/messages"]`)
	x.counts("#records details", 50)
	for row := 1; row <= 3; row++ {
		x.press(fmt.Sprintf("#records details:nth-child(%d) summary", row), "\r")
	}
	x.sees("#records details:nth-child(2) :is(pre, dt, dd)", "^("+regexp.QuoteMeta(markup)+" ?){4}$")
	x.counts("#injected", 0)
	x.sees("#records details:nth-child(3)", `binary, 5 B 00000000 00 ff 50 4e 47 \|..PNG\|`)
	x.inspect("messages")
	x.follow("[rel=next]")
	x.sees("#records summary", `^\S+ \S+ 0 36 k72 .* k23 \S+$`)

	x.choose("[name=from]", "offset")
	x.fill("[name=offset]", "58", "[name=partition]", "1")
	x.follow("[name=offset]")
	x.sees("#records summary", `^\S+ \S+ 1 58 k117 .* k119 .* typed \S+$`)

	x.open(x.url(3) + "/topics/orders/messages")
	x.choose("[name=from]", "time")
	x.fill("[name=time]", old[100].Timestamp.UTC().Format(time.DateTime), "[name=q]", `"N":11`)
	x.follow("[name=q]")
	x.sees("#records summary", `^\S+ \S+ 0 55 k110 `)
	x.counts("#records details", 10)
}

func (x tour) tails() {
	x.open(x.url(1) + "/topics/orders/messages?from=live&q=fresh")
	x.sees("#records", "^Live[^{]*$")
	for _, value := range []string{"fresh-1", "fresh-2"} {
		x.write(&kgo.Record{Topic: "orders", Value: []byte("stale")}, &kgo.Record{Topic: "orders", Partition: 1, Value: []byte(value)})
		x.sees("#records summary", value)
	}
	x.sees("#records summary code", "^fresh-2 fresh-1$")
	x.inspect("tail")
}

func (x tour) changesTheTopic() {
	const row = `[data-setting="retention.ms"] `
	x.open(x.url(1) + "/topics/orders/settings")
	x.press(row+"summary", "\r")
	x.fill(row+"[name=value]", "172800000", row+"[name=confirm]", "order")
	x.follow(row + "[name=value]")
	x.sees("[role=alert]", "Nothing was changed")
	x.sees(row+"summary", "86400000 .24 h. Topic")
	x.inspect("topic-settings")
	x.fill(row+"[name=confirm]", "orders")
	x.follow(row + "[name=confirm]")
	x.sees(row+"summary", "172800000 .2 days. Topic")

	x.fill("#grow [name=partitions]", "3")
	x.follow("#grow button")
	x.sees("main", "The partitions have been added.*Records 127 .*Partition 2 Broker")
}

func (x tour) resetsAGroup() {
	const group = "../" + markup + "&x=%"
	x.commit(group, "orders", 50, 60)
	x.commit("audit", "orders", 10, 10)
	x.open(x.url(2) + "/groups?sort=lag")
	x.sees("tbody", `audit Empty Classic 107 3 h .*`+regexp.QuoteMeta(group)+` Empty Classic 17 `)
	x.inspect("groups")
	x.follow(`a[href*=injected]`)
	x.sees("h1", regexp.QuoteMeta(group))
	x.sees("#lag", "^17$")
	x.awaitValue(`document.querySelector("[data-column=lag]").dataset.value`, "^17$")

	x.follow(`a[href^="/group/reset"]`)
	x.choose("[name=to]", "shift")
	x.fill("[name=shift]", "-55")
	x.follow("[name=shift]")
	x.sees("#preview", "read again: 105.* orders 0 50 The nearest in the log 0 -50 orders 1 60 5 -55$")
	x.inspect("reset")
	x.counts("#injected", 0)
	x.expectCommit(group, 60)
	x.fill("[name=confirm]", group)
	x.follow("[value=reset]")
	x.sees("main", "The offsets have been reset.*Lag 122 ")
	x.expectCommit(group, 5)

	x.fill("[name=confirm]", group)
	x.follow("[value=delete]")
	x.sees("main", "The group has been deleted")
	x.counts(`a[href*=injected]`, 0)
}

func (x tour) expectCommit(group string, want int64) {
	x.t.Helper()
	offsets, err := x.admin.FetchOffsets(x.t.Context(), group)
	if got, _ := offsets.Lookup("orders", 1); err != nil || got.At != want {
		x.t.Fatalf("the group is at %d (%v), want %d", got.At, err, want)
	}
}

func (x tour) usesTheKeyboard() {
	x.open(x.url(3) + "/topics")
	x.inspect("topics")
	x.press("main", "\t")
	x.sees(":focus", "^New topic$")
	x.press("main", "/")
	x.fill("[type=search]:focus", "ment")
	x.sees("tbody .name", "^payments shipments$")
	address := x.awaitValue("location.href", `q=ment`)

	// The focus outlasts a refresh, and the address is enough for another node to show the same.
	x.awaitTrue(`(window.before = document.querySelector("tbody a"), before.focus(), true)`)
	x.awaitTrue(`!before.isConnected && document.activeElement.href === before.href`)
	shared, _ := url.Parse(address)
	x.open(x.url(1) + shared.RequestURI())
	x.sees("tbody .name", "^payments shipments$")

	const background = `getComputedStyle(document.querySelector(".card")).backgroundColor`
	x.awaitValue(background, `^rgb\(2\d\d,`)
	x.press("#theme", "\r")
	x.follow(`nav a[href="/brokers"]`)
	x.awaitValue(background, `^rgb\(\d\d,`)
	x.awaitTrue(`(localStorage.clear(), true)`)
}

// searchesDuringARefresh holds a search back until the list's own refresh has had its turn.
func (x tour) searchesDuringARefresh() {
	x.open(x.url(1) + "/topics")
	x.awaitTrue(`(document.addEventListener("htmx:beforeSend", ({target, detail: {xhr}}) => {
		if (!target.matches("[role=search]")) return;
		const send = xhr.send.bind(xhr), view = document.querySelector("#view");
		xhr.send = (body) => htmx.ajax("GET", view.getAttribute("hx-get"), {source: view}).finally(() => send(body));
	}), true)`)
	x.fill("[type=search]", "y")
	x.sees("tbody .name", "^payments$")
}

func (x tour) watchesTheTraffic() {
	x.open(x.url(1) + "/group?name=billing")
	x.sees("#members", "billing-1 .*payments 3 partitions")
	x.awaitValue(`document.querySelector("[data-column=lag]").dataset.value`, `^\d`)
	x.inspect("group")
	x.open(x.url(1) + "/brokers/2?q=node.id")
	x.sees("#view", "node.id .* 2 File")
	x.open(x.url(1) + "/brokers/2")
	x.inspect("broker")

	x.open(x.url(1))
	x.sees("#leaders", `payments [1-9].*audit 107`)
	const rate = `document.querySelector("[data-column=records]").dataset.value`
	first := x.awaitValue(rate, `^[1-9]`)
	x.awaitTrue(fmt.Sprintf("%s !== %q", rate, first))
	x.counts("#first-message", 0)
	x.inspect("overview")

	x.do(chromedp.EmulateViewport(400, 800))
	for _, path := range []string{"/topics", "/topics/orders/messages", "/group?name=billing", "/"} {
		x.open(x.url(1) + path)
		x.inspect("narrow-" + strings.Trim(strings.NewReplacer("/", "-", "?", "-").Replace(path), "-"))
	}
	// A table stays scrolled through a refresh.
	x.open(x.url(1) + "/topics")
	x.awaitTrue(`(window.before = document.querySelector("#view"), before.scrollLeft = 50, true)`)
	x.awaitTrue(`!before.isConnected && document.querySelector("#view").scrollLeft === 50`)
	x.do(chromedp.EmulateViewport(1280, 800))
}

// losesABroker leaves the overview open: it must change by itself.
func (x tour) losesABroker() {
	x.open(x.url(1))
	x.Node(3).Kill()
	x.sees("#health", "needs attention Controller 3 does not answer.*Broker 3 is down.*a replica is out of sync, since broker 3 is down")
	x.sees(".tiles", "Brokers up 2 of 3")
	x.inspect("overview-down")
	x.follow(`nav a[href="/brokers"]`)
	x.sees("#brokers", "Broker 1 Up .* Broker 2 Up .* Broker 3 Down")
	x.sees("#quorum", "Active.*Controller 3 Voter Not answering")
	x.inspect("brokers-down")
	x.open(x.url(2) + "/topics/orders")
	x.sees("main", "3 under-replicated.*Records 127 .*3 is out of sync")
	x.inspect("topic-down")
	x.follow(`.tabs a[href$="/messages"]`)
	x.counts("#records details", 50)

	x.open(x.url(1))
	x.start(3)
	x.sees("#health", "The cluster is healthy")
}

func (x tour) deletesTheTopic() {
	x.open(x.url(3) + "/topics/orders/settings")
	x.fill("#delete [name=confirm]", "Orders")
	x.follow("#delete button")
	x.sees("[role=alert]", "Nothing was changed")
	x.fill("#delete [name=confirm]", "orders")
	x.follow("#delete button")
	x.sees("main", "The topic has been deleted")
	x.sees("tbody .name", "^page-views payments shipments$")
	x.open(x.url(3) + "/topics/payment")
	x.sees("main", `Not Found Topic "payment" does not exist; did you mean "payments"`)
	x.inspect("not-found")
}

func (x tour) losesItsOwnNode() {
	x.open(x.url(3))
	x.Node(3).Terminate()
	x.sees("#stale:not([hidden])", "may be out of date")

	// A page that could not be shown comes by itself once it can.
	x.Node(2).Kill()
	x.Node(1).Kill()
	must(x.t, x.Node(3).Launch())
	await(x.t, func() error { return chromedp.Do(x.ctx, chromedp.Navigate(x.url(3)+"/topics")) })
	x.sees("main", "cannot show the cluster yet")
	x.start(1, 2)
	x.sees("tbody .name", "^page-views payments shipments$")
}
