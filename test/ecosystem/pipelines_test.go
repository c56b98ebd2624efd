package ecosystem

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// pipeline is one client library in three roles, which report in lines such as "send did 7" and "copy failed why".
//
//	send   an idempotent producer of 0, 1, 2 and so on, in turn to the two partitions of NAME-in
//	watch  a group that reads them, on the consumer protocol
//	copy   a classic group that writes them to NAME-out, in transactions
type pipeline struct {
	name        string
	stopSending func()
	kill        func()

	mu    sync.Mutex
	roles map[string]*role
}

type role struct {
	did           []int
	failure       string
	hasRebalanced bool
	hasEnded      bool
	lastAt        time.Time
	longestPause  time.Duration
}

var (
	libraries = []string{"java", "librdkafka", "franz-go"}
	roleNames = []string{"send", "watch", "copy"}
)

func startPipeline(t *testing.T, library string, servers []string) *pipeline {
	p := &pipeline{name: library, roles: map[string]*role{"send": {}, "watch": {}, "copy": {}}}
	bootstrap := strings.Join(servers, ",")
	switch library {
	case "java":
		p.run(t, harness.Java(harness.Kafka44, append([]string{"-Dlog4j2.level=OFF"}, harness.QuickStart...), "testdata/Pipeline.java", bootstrap, library))
	case "librdkafka":
		p.run(t, exec.Command(harness.Cache("python", "bin", "python"), "testdata/pipeline.py", bootstrap, library))
	default:
		p.runFranzGo(t, servers)
	}
	p.kill = sync.OnceFunc(p.kill)
	t.Cleanup(p.kill)
	return p
}

func (p *pipeline) run(t *testing.T, cmd *exec.Cmd) {
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	rig.DieWithParent(cmd)
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			p.hear(lines.Text())
		}
		_, _ = io.Copy(io.Discard, out)
	})
	p.stopSending = func() { in.Close() }
	p.kill = func() {
		_ = cmd.Process.Kill()
		reading.Wait()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("%s printed:\n%s", p.name, harness.LastLines(stderr.String()))
		}
	}
}

func (p *pipeline) hear(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	words := strings.SplitN(line, " ", 3)
	r := p.roles[words[0]]
	switch {
	case r == nil || len(words) < 2:
	case words[1] == "did":
		value, _ := strconv.Atoi(words[2])
		if r.did = append(r.did, value); !r.lastAt.IsZero() {
			r.longestPause = max(r.longestPause, time.Since(r.lastAt))
		}
		r.lastAt = time.Now()
	case words[1] == "failed":
		r.failure = line
	case words[1] == "rebalanced":
		r.hasRebalanced = true
	case words[1] == "ended":
		r.hasEnded = true
	}
}

func (p *pipeline) role(name string) role {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := *p.roles[name]
	r.did = slices.Clone(r.did)
	return r
}

// takePause returns the longest time that any role has stood still since the last call.
func (p *pipeline) takePause() (longest time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.roles {
		longest, r.longestPause = max(longest, r.longestPause), 0
	}
	return longest.Round(10 * time.Millisecond)
}

func (p *pipeline) runFranzGo(t *testing.T, servers []string) {
	ctx, cancel := context.WithCancel(context.Background())
	sending, stopSending := context.WithCancel(ctx)
	report := func(role string, r *kgo.Record, err error) {
		if err == nil {
			p.hear(role + " did " + string(r.Value))
		} else if ctx.Err() == nil {
			p.hear(fmt.Sprint(role, " failed ", err))
		}
	}
	options := func(role string, more ...kgo.Opt) []kgo.Opt {
		if more = append(more, kgo.SeedBrokers(servers...), kgo.WithContext(ctx), client.ForgetDeadBrokers(), kgo.AlwaysRetryEOF(), rig.RetryDials(), kgo.RecordPartitioner(kgo.ManualPartitioner())); role == "send" {
			return more
		}
		revoked := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			if len(partitions) > 0 && ctx.Err() == nil {
				p.hear(role + " rebalanced")
			}
		}
		return append(more, kgo.ConsumerGroup(p.name+"-"+role), kgo.ConsumeTopics(p.name+"-in"), kgo.OnPartitionsRevoked(revoked), kgo.OnPartitionsLost(revoked))
	}
	sender, sendErr := kgo.NewClient(options("send")...)
	watcher, watchErr := kgo.NewClient(options("watch", kgo.ServerSideBalancer())...)
	session, copyErr := kgo.NewGroupTransactSession(options("copy", kgo.TransactionalID(p.name))...)
	must(t, errors.Join(sendErr, watchErr, copyErr))
	var running sync.WaitGroup
	running.Go(func() {
		for n := int32(0); sending.Err() == nil; n++ {
			sender.Produce(ctx, &kgo.Record{Topic: p.name + "-in", Partition: n % 2, Value: fmt.Append(nil, n)}, func(r *kgo.Record, err error) { report("send", r, err) })
			time.Sleep(10 * time.Millisecond)
		}
		if sender.Flush(ctx) == nil {
			p.hear("send ended")
		}
	})
	running.Go(func() {
		for ctx.Err() == nil {
			watcher.PollFetches(ctx).EachRecord(func(r *kgo.Record) { report("watch", r, nil) })
		}
	})
	running.Go(func() {
		for err := error(nil); err == nil; {
			records := session.PollFetches(ctx).Records()
			if err = errors.Join(ctx.Err(), session.Begin()); err == nil {
				for _, r := range records {
					session.Produce(ctx, &kgo.Record{Topic: p.name + "-out", Partition: r.Partition, Value: r.Value}, nil)
				}
				var isCommitted bool
				if isCommitted, err = session.End(ctx, kgo.TryCommit); err == nil && !isCommitted && len(records) > 0 {
					err = errors.New("the transaction was aborted")
				}
			}
			for _, r := range records {
				report("copy", r, err)
			}
		}
	})
	p.stopSending = stopSending
	p.kill = func() {
		cancel()
		running.Wait()
		sender.Close()
		watcher.Close()
		session.Close()
	}
}
