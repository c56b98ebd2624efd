package config

import (
	"cmp"
	"net"
	"slices"
	"strings"
)

// oldAddresses turns the keys by which Kafka 2.x could also be given its one listener into today's. As there, they
// count only where the newer key is unset.
func (l *loader) oldAddresses() error {
	old, first := map[string]string{}, ""
	for _, key := range []string{"host.name", "port", "advertised.host.name", "advertised.port"} {
		text := strings.TrimSpace(l.given[key].text)
		isAdvertised, address := strings.HasPrefix(key, "advertised."), net.JoinHostPort(text, "0")
		if strings.HasSuffix(key, "port") {
			address = ":" + text
		}
		newer := "listeners"
		if isAdvertised {
			newer = "advertised.listeners"
		}
		_, _, isValid := splitAddress(address)
		switch {
		case text == "":
		case l.given[newer].text != "":
			l.node.Warnings = append(l.node.Warnings, l.about(key, "ignored, since %s is set", newer))
		case !isValid:
			return l.errorf(key, "%q must be a host name, or a port up to 65535", text)
		default:
			old[key], first = text, cmp.Or(first, l.given[key].origin)
		}
		delete(l.given, key)
	}
	host, port := old["host.name"], cmp.Or(old["port"], "9092")
	if host != "" || old["port"] != "" {
		l.given["listeners"] = given{"PLAINTEXT://" + net.JoinHostPort(host, port), first}
	}
	if old["advertised.host.name"] != "" || old["advertised.port"] != "" {
		for _, listener := range splitList(l.given["listeners"].text) {
			if address, ok := strings.CutPrefix(listener, "PLAINTEXT://"); ok {
				host, port, _ = net.SplitHostPort(address)
			}
		}
		if isWildcard(host) {
			host = ""
		}
		address := net.JoinHostPort(cmp.Or(old["advertised.host.name"], host), cmp.Or(old["advertised.port"], port))
		l.given["advertised.listeners"] = given{"PLAINTEXT://" + address, first}
	}
	return nil
}

// isRetired reports whether key tuned an older Kafka, and means nothing to Kafka 4.4 either.
func isRetired(key string) bool {
	return strings.HasPrefix(key, "zookeeper.") || slices.Contains([]string{
		"broker.id.generation.enable", "controlled.shutdown.max.retries", "controlled.shutdown.retry.backoff.ms",
		"inter.broker.protocol.version", "leader.imbalance.per.broker.percentage", "log.message.downconversion.enable",
		"log.message.format.version", "offsets.commit.required.acks", "reserved.broker.max.id",
	}, key)
}

// controllersOwn warns of the settings that a broker's file often holds, from the time when a broker was the
// controller, and that only a controller reads.
func (l *loader) controllersOwn() error {
	for _, key := range []string{
		"auto.leader.rebalance.enable", "broker.session.timeout.ms", "leader.imbalance.check.interval.seconds", "unclean.leader.election.enable",
	} {
		if v, ok := l.node.static[key]; ok && !l.node.IsController && !strings.EqualFold(v.text, brokerTable.byName[key].def) {
			file := "server.properties"
			if l.node.Chroot != "" {
				file = "zookeeper.properties"
			}
			l.node.Warnings = append(l.node.Warnings, l.about(key, "only a controller acts on this, and this node is none; put the line in each controller's %s", file))
		}
	}
	return nil
}
