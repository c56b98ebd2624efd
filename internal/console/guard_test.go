package console_test

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

type settings = map[string]string

func start(t *testing.T, brokers int, more settings) (*rig.Faulty, *rig.Web) {
	t.Parallel()
	all := settings{"http.listener": "127.0.0.1:0", "offsets.topic.num.partitions": "3"}
	maps.Copy(all, more)
	c := rig.NewFaulty(t, brokers, func(int) settings { return all })
	return c, rig.NewWeb(t, c.Node(1).URL())
}

// Every address of the console, for a cluster with a topic t that has a record, and a group g.
var (
	formPages = strings.Fields("/new-topic /topics/t/settings /topics/t/produce /group?name=g /group/reset?name=g&to=oldest /users /acls")
	allPages  = append(strings.Fields(`/ /charts/throughput /charts/lag?name=g /brokers /brokers/1 /topics /topics/t /topics/t/messages
		/topics/t/messages?from=live /topics/t/messages/0/0 /groups /links`), formPages...)
)

func TestOnlyMetricsAndHealthTakeAForeignHost(t *testing.T) {
	_, web := start(t, 1, settings{"http.allowed.hosts": "console.example", "http.profiling": "true"})
	for path, text := range map[string]string{"/metrics": "klamm_node_ready", "/healthz": "^ok$", "/readyz": "^ready$"} {
		web.Get(path, "Host", "foreign.example").Expect(http.StatusOK, text)
	}
	for _, path := range append([]string{"/login", "/static/console.js", "/debug/pprof/heap"}, allPages...) {
		web.Get(path, "Host", "foreign.example").Expect(http.StatusForbidden, "http.allowed.hosts")
	}
	for _, host := range []string{"localhost.foreign.example", "127.0.0.1.foreign.example:9680"} {
		web.Get("/", "Host", host).Expect(http.StatusForbidden, "")
	}
	for _, host := range []string{"localhost:1", "[::1]:9680", "Console.Example"} {
		web.Get("/", "Host", host).Expect(http.StatusOK, "healthy")
	}
	web.Get("/debug/pprof/goroutine?debug=1").Expect(http.StatusOK, "goroutine profile")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	web.Get("/debug/pprof/heap?gc=1&debug=1").Expect(http.StatusOK, "heap profile")
	if runtime.ReadMemStats(&after); after.NumForcedGC == before.NumForcedGC {
		t.Error("gc=1 collected nothing")
	}
	web.Get("/debug/pprof/mutex?seconds=0.01&debug=1").Expect(http.StatusOK, "sampling period=1")
	web.Get("/debug/pprof/profile?seconds=1000").Expect(http.StatusBadRequest, "at most 120")
}

func TestAChangeNeedsASameOriginPost(t *testing.T) {
	_, web := start(t, 1, nil)
	const form = "do=create&name=t"
	for _, headers := range [][]string{
		nil, {"Origin", "http://foreign.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
	} {
		web.Send(http.MethodPost, "/new-topic", form, headers...).Expect(http.StatusForbidden, "own pages")
	}
	web.Get("/new-topic?"+form).Expect(http.StatusOK, "New topic")
	web.Get("/topics").Expect(http.StatusOK, "There is no topic yet")
	web.Send(http.MethodPost, "/new-topic", form, "Sec-Fetch-Site", "same-origin").Expect(http.StatusOK, "has been created")
	web.Get("/debug/pprof/heap").Expect(http.StatusNotFound, "")
}

func TestAReadOnlyConsoleShowsAllAndChangesNothing(t *testing.T) {
	c, web := start(t, 1, settings{"http.console": "read-only"})
	fill(t, c)
	for _, path := range allPages {
		if page := web.Get(path).Expect(http.StatusOK, ""); len(page.Find(`(name="confirm"|<button[^>]* name="do")`)) > 0 {
			t.Errorf("%s offers a change", path)
		}
	}
	for _, path := range formPages {
		web.Post(path, "do", "delete", "confirm", "t").Expect(http.StatusForbidden, "read-only")
	}
	web.Get("/topics/t").Expect(http.StatusOK, "Records 1 ")
}

func TestWithoutTheConsoleMetricsRemain(t *testing.T) {
	_, web := start(t, 1, settings{"http.console": "off"})
	for _, path := range allPages {
		web.Get(path).Expect(http.StatusNotFound, "")
	}
	web.Get("/metrics").Expect(http.StatusOK, "klamm_leaders")
}

func TestWithoutAQuorum(t *testing.T) {
	c, web := start(t, 3, nil)
	c.Kill(2)
	c.Kill(3)
	rig.Eventually(t, func() error {
		if text := web.Get("/").Expect(http.StatusOK, "needs attention.*Brokers up 1 of 3").Text(); !strings.Contains(text, "a majority of the controllers must be running") {
			return errors.New(text)
		}
		return nil
	})
	web.Get("/readyz").Expect(http.StatusOK, "ready")

	// A node that starts now cannot join.
	c.Kill(1)
	started := make(chan error, 1)
	go func() { started <- c.Start(rig.Context(t), 1) }()
	rig.Eventually(t, func() error {
		if c.Node(1) == nil {
			return errors.New("node 1 has not started")
		}
		return nil
	})
	web = rig.NewWeb(t, c.Node(1).URL())
	web.Get("/healthz").Expect(http.StatusOK, "ok")
	web.Get("/metrics").Expect(http.StatusOK, `klamm_node_ready{node_id="1"} 0`)
	web.Get("/readyz").Expect(http.StatusServiceUnavailable, "waits for a majority")
	web.Get("/topics").Expect(http.StatusServiceUnavailable, "cannot show the cluster yet")
	c.Restart(2)
	if err := <-started; err != nil {
		t.Fatal(err)
	}
	web.Get("/readyz").Expect(http.StatusOK, "ready")
}

func TestConnectionsThatSayNothingGiveWayToAProbe(t *testing.T) {
	for name, said := range map[string]string{"silent": "", "slow body": "POST /login HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 9\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			c, web := start(t, 1, nil)
			var sockets []net.Conn
			for range 256 {
				socket, err := net.Dial("tcp", strings.TrimPrefix(c.Node(1).URL(), "http://"))
				must(t, err)
				defer socket.Close()
				_, err = io.WriteString(socket, said)
				must(t, err)
				sockets = append(sockets, socket)
			}
			web.Get("/healthz").Expect(http.StatusOK, "ok")
			ended := make(chan error, len(sockets))
			for _, socket := range sockets {
				must(t, socket.SetReadDeadline(time.Now().Add(9*time.Second))) // less than a silent peer is given
				go func() {
					_, err := socket.Read(make([]byte, 1))
					ended <- err
				}()
			}
			if err := <-ended; err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("no connection was closed for it: %v", err)
			}
		})
	}
}
