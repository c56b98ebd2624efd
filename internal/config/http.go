package config

import (
	"net"
	"strings"
)

// HTTP is what http.listener says.
type HTTP struct {
	Address string // host:port, or "" for no listener
	IsTLS   bool
}

func (l *loader) httpListener() error {
	const key = "http.listener"
	text := l.values.String(key)
	if text == "" {
		return nil
	}
	address, isTLS := strings.CutPrefix(text, "https://")
	address = strings.TrimSuffix(strings.TrimPrefix(address, "http://"), "/")
	if _, _, ok := splitAddress(address); !ok {
		return l.errorf(key, "%q must be host:port or https://host:port, or empty for no listener", text)
	}
	l.node.HTTP = HTTP{Address: address, IsTLS: isTLS}
	for _, host := range l.values.List("http.allowed.hosts") {
		if net.ParseIP(host) == nil && strings.ContainsAny(host, ":/*# \"'") {
			return l.errorf("http.allowed.hosts", "%q must be a host name alone, such as console.example.com", host)
		}
	}
	return nil
}
