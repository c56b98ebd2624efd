package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// heartbeatTimeout leaves time to find another controller within the session.
	heartbeatTimeout = time.Second
	// registerTimeout allows for a commit, after which the broker asks again.
	registerTimeout = 3 * time.Second
	// patience is how long the lack of a controller goes unmentioned.
	patience = 10 * time.Second
)

func (m *Member) registration() controller.Registration {
	options, settings := m.options, m.options.Node.Static()
	r := controller.Registration{CleanEpoch: options.CleanBrokerEpoch, Lost: options.Lost, Found: options.Found, StartedMs: time.Now().UnixMilli(), Broker: metadata.Broker{
		ID: options.Node.ID, Incarnation: protocol.NewUUID(), Rack: options.Node.Rack,
		Endpoints: options.Endpoints, InterBrokerListener: options.Node.InterBrokerListener,
		Dirs: options.Dirs, FailedDirs: options.FailedDirs,
		Combined: options.LocalController != nil, Features: metadata.SupportedFeatures(), Chroot: options.Node.Chroot,
	}}
	if settings.IsSet("min.insync.replicas") {
		r.Broker.MinISR = settings.Int("min.insync.replicas")
	}
	return r
}

func (m *Member) register() error {
	r := m.registration()
	// A duplicate may be a run that has just died without a trace, whose session has yet to end.
	var duplicateUntil time.Time
	for m.ctx.Err() == nil {
		resp, _, err := persist[registered](m, exchange{key: registerKey, timeout: registerTimeout}, r)
		if errors.Is(err, kerr.DuplicateBrokerRegistration) {
			if duplicateUntil.IsZero() {
				duplicateUntil = time.Now().Add(3 * m.options.Node.Static().Duration("broker.session.timeout.ms"))
			}
			if time.Now().Before(duplicateUntil) && flow.Pause(m.ctx, lastRetry) {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("cannot register as broker %d: %w", r.Broker.ID, err)
		}
		m.uplink.bind(resp.ClusterID, resp.QuorumID)
		m.epoch.Store(resp.BrokerEpoch)
		return m.options.Adopt(resp.ClusterID)
	}
	return m.ctx.Err()
}

// persist calls until the active controller answers or the member stops, and logs a long wait.
func persist[R, Q any](m *Member, kind exchange, body Q) (resp R, term uint64, err error) {
	for wait := patience; ; wait = time.Minute {
		ctx, cancel := context.WithTimeout(m.ctx, wait)
		resp, term, err = call[R](ctx, m.uplink, kind, body)
		cancel()
		if term != 0 && wait != patience {
			m.options.Logger.Info("reached the active controller")
		}
		if term != 0 || m.ctx.Err() != nil {
			return resp, term, err
		}
		m.options.Logger.Warn("cannot reach the active controller, so no leader or topic can change", "reason", err)
	}
}

// beat sends heartbeats, on a connection and a goroutine that wait for nothing else. It returns why it stopped.
func (m *Member) beat() error {
	var client *wire.Client
	defer func() {
		if client != nil {
			client.Close()
		}
	}()
	interval := m.options.Node.Static().Duration("broker.heartbeat.interval.ms")
	// Log ends are sent when they change, and to each new controller.
	var reportedVersion int
	var reportedTerm, lastTerm uint64
	for {
		beat := controller.Heartbeat{BrokerID: m.options.Node.ID, BrokerEpoch: m.BrokerEpoch()}
		if b := m.Image().Broker(beat.BrokerID); b != nil && b.Fenced {
			beat.AppliedEpoch = b.Epoch
		}
		m.mu.Lock()
		beat.FailedDirs = slices.Clone(m.failedDirs)
		version, reporting := m.logEndsVersion, m.logEndsVersion != reportedVersion || lastTerm != reportedTerm
		if reporting {
			beat.LogEnds = slices.Collect(maps.Values(m.logEnds))
		}
		m.mu.Unlock()

		timeout := heartbeatTimeout + time.Duration(len(beat.LogEnds))*20*time.Microsecond
		resp, term, err := persist[heartbeatReply](m, exchange{key: heartbeatKey, timeout: timeout, client: &client}, beat)
		if err != nil {
			return explainDismissal(err)
		}
		m.uplink.learn(resp.Controllers)
		if lastTerm = term; reporting {
			reportedVersion, reportedTerm = version, term
		} else if term != reportedTerm {
			continue
		}
		select {
		case <-time.After(interval):
		case <-m.beatNow:
		case <-m.ctx.Done():
			return m.ctx.Err()
		}
	}
}

func explainDismissal(err error) error {
	switch {
	case errors.Is(err, kerr.StaleBrokerEpoch):
		return fmt.Errorf("another process has registered with this broker's node.id: %w", err)
	case errors.Is(err, kerr.BrokerIDNotRegistered):
		return fmt.Errorf("this broker was unregistered, and joins again only if it is restarted: %w", err)
	default:
		return err
	}
}
