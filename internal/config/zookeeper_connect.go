package config

import (
	"cmp"
	"net"
	"path"
	"strings"
)

// zooKeeperConnect makes a broker of a node with zookeeper.connect, whose controllers are at those addresses.
func (l *loader) zooKeeperConnect() error {
	const key = "zookeeper.connect"
	text := strings.TrimSpace(l.given[key].text)
	if text == "" {
		return nil
	}
	for _, other := range []string{"process.roles", "controller.quorum.voters", "controller.quorum.bootstrap.servers"} {
		if strings.TrimSpace(l.given[other].text) != "" {
			return l.errorf(key, "does not go with %s; remove one of them", other)
		}
	}
	if id := cmp.Or(l.given["node.id"].text, l.given["broker.id"].text); id == "" || id == "-1" {
		return l.errorf(key, "a broker needs a broker.id, since none is generated")
	}
	servers, chroot, _ := strings.Cut(text, "/")
	if strings.ContainsAny(chroot, ",: #") {
		return l.errorf(key, "%q must be host:port,host:port/path, with the path only at the end", text)
	}
	for _, address := range splitList(servers) {
		if _, _, err := net.SplitHostPort(address); err != nil {
			address += ":2181"
		}
		if !isDialable(address) {
			return l.errorf(key, "%q must be host:port,host:port, with or without a /path", text)
		}
		l.node.Bootstrap = append(l.node.Bootstrap, address)
	}
	if len(l.node.Bootstrap) == 0 {
		return l.errorf(key, "%q names no server", text)
	}
	l.node.Chroot = path.Clean("/" + chroot)
	l.given["process.roles"] = given{"broker", l.given[key].origin}
	return nil
}
