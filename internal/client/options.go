package client

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Role is the kind of client, which decides the properties that apply.
type Role int8

// The roles.
const (
	Admin Role = iota
	Producer
	Consumer
	// Operator is Admin for a tool that works on a cluster's machines. Given a standby, it gets that, not its primary.
	Operator
)

func (r Role) String() string {
	return [...]string{"an admin client", "a producer", "a consumer", "an admin client"}[r]
}

// javaOnly are the properties that only tune the Java client's own machinery.
var javaOnly = strings.Fields(`
	bootstrap.resolve.timeout.ms client.dns.lookup enable.metrics.push metadata.cluster.check.enable metadata.max.idle.ms
	metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy metrics.num.samples metrics.recording.level
	metrics.sample.window.ms auto.include.jmx.reporter receive.buffer.bytes send.buffer.bytes reconnect.backoff.ms
	reconnect.backoff.max.ms socket.connection.setup.timeout.max.ms buffer.memory.allocation.strategy
	partitioner.availability.timeout.ms partitioner.adaptive.partitioning.enable max.poll.records
	ssl.keymanager.algorithm ssl.trustmanager.algorithm ssl.secure.random.implementation ssl.protocol
	sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.kerberos.service.name
	sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor sasl.login.connect.timeout.ms
	sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds sasl.login.refresh.min.period.seconds
	sasl.login.refresh.window.factor sasl.login.refresh.window.jitter sasl.login.retry.backoff.ms
	sasl.login.retry.backoff.max.ms sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name`)

// javaPlugins are the properties that name Java classes, of which none is built in.
var javaPlugins = strings.Fields(`
	config.providers interceptor.classes security.providers ssl.engine.factory.class ssl.provider sasl.login.class
	sasl.client.callback.handler.class`)

// settings is what a client's properties come to.
type settings struct {
	options        []kgo.Opt // of every role
	roleOptions    []kgo.Opt
	seeds          []string
	clientID       string
	toControllers  bool
	security       security
	within         wire.Dialer // if set, it stands in for TCP and security
	connectTimeout time.Duration
	heard          heard
	patience       time.Duration // how long a cluster that cannot be reached at first is tried again

	opening sync.Mutex // kgo writes to the options that it is given
}

// translate reads every property. What it cannot honour is an error, but for a file's unknown keys and those without
// meaning for the role, which are noticed: one file often serves many programs.
func translate(role Role, properties Properties, notice func(string)) (*settings, error) {
	r := NewReader(properties)
	s := readCommon(r)
	s.roleOptions = readRole(r, role)
	if r.Err() != nil {
		return nil, r.Err()
	}
	if role == Operator {
		s.options = append(s.options, kgo.SoftwareNameAndVersion(protocol.OperatorSoftware, "0"))
	}
	known := knownKeys()
	var idle []string
	for _, p := range r.Unread() {
		switch {
		case slices.Contains(known, p.Key):
			idle = append(idle, p.Key)
		case strings.HasPrefix(p.Key, "sasl.oauthbearer."):
			return nil, p.Errorf("is not supported: a token comes from sasl.oauthbearer.token.endpoint.url, for client credentials or from a file")
		case p.FromFile:
			notice(Unknown(p, known).Error() + " (ignored)")
		default:
			return nil, Unknown(p, known)
		}
	}
	if len(idle) > 0 {
		notice(fmt.Sprintf("without effect on %s here: %s", role, strings.Join(idle, ", ")))
	}
	return s, nil
}

func readRole(r *Reader, role Role) []kgo.Opt {
	switch role {
	case Producer:
		return readProducer(r)
	case Consumer:
		return readConsumer(r)
	}
	return nil
}

// knownKeys learns the keys from the code that reads them, with every part of it switched on.
func knownKeys() []string {
	var all Properties
	all.Set("security.protocol", "SASL_SSL", "")
	all.Set("enable.idempotence", "false", "")
	all.Set("group.id", "any", "")
	r := NewReader(all)
	readCommon(r)
	readProducer(r)
	readConsumer(r)
	return append(r.Asked(), javaOnly...)
}

func readCommon(r *Reader) *settings {
	s := &settings{
		seeds:          r.List("bootstrap.servers"),
		security:       readSecurity(r),
		connectTimeout: r.Millis("socket.connection.setup.timeout.ms", 5*time.Second),
		clientID:       r.String("client.id", "klamm"),
		patience:       r.Millis("default.api.timeout.ms", 0),
	}
	if controllers := r.List("bootstrap.controllers"); len(controllers) > 0 {
		s.seeds, s.toControllers = controllers, true
	}
	for i, seed := range s.seeds {
		s.seeds[i] = Address(seed)
	}
	for _, key := range javaPlugins {
		if classes := r.String(key, ""); classes != "" {
			r.Failf(key, "%s needs Java and cannot run here; remove the property", classes)
		}
	}
	for _, reporter := range r.List("metric.reporters") {
		r.Failf("metric.reporters", "the Java class %s cannot run here; remove the property", reporter)
	}
	backoff, maxBackoff := r.Millis("retry.backoff.ms", 20*time.Millisecond), r.Millis("retry.backoff.max.ms", time.Second)
	s.options = []kgo.Opt{
		kgo.SeedBrokers(s.seeds...),
		kgo.ClientID(s.clientID),
		kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(min(max(r.Millis("request.timeout.ms", 10*time.Second), 100*time.Millisecond), 15*time.Minute)),
		kgo.RequestRetries(int(r.Int("retries", 1<<31-1))),
		kgo.RetryTimeout(r.Millis("default.api.timeout.ms", 15*time.Second)),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(backoff<<min(max(tries-1, 0), 10), maxBackoff) }),
		kgo.ConnIdleTimeout(min(max(r.Millis("connections.max.idle.ms", 5*time.Minute), time.Second), 15*time.Minute)),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.MetadataMaxAge(min(max(r.Millis("metadata.max.age.ms", 5*time.Minute), 50*time.Millisecond), time.Hour)),
		kgo.BrokerMaxReadBytes(1 << 30),
		kgo.BrokerMaxWriteBytes(1 << 30),
	}
	if s.security.mechanism != nil {
		s.options = append(s.options, kgo.SASL(s.security.mechanism))
	}
	return s
}

// Address returns a bootstrap server as host:port. Java takes a listener's form too, PLAINTEXT://host:port.
func Address(server string) string {
	if _, address, ok := strings.Cut(server, "://"); ok {
		server = address
	}
	return strings.TrimSpace(server)
}

// IsForConnecting reports whether a client needs a property to reach a cluster, though the file may be a node's.
func IsForConnecting(key string) bool {
	isSecurity := key == "security.protocol" || strings.HasPrefix(key, "ssl.") || strings.HasPrefix(key, "sasl.")
	return strings.HasPrefix(key, "bootstrap.") || isSecurity && slices.Contains(knownKeys(), key)
}
