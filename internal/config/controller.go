package config

import (
	"fmt"
	"slices"
	"strings"
)

// ControllerOf returns the id and the advertised controller listeners in a controller's file. It reads no other
// key, since the file may be of Apache Kafka's, with settings that Load refuses.
func ControllerOf(file string) (id int32, listeners []Listener, err error) {
	all, err := Sources{File: file}.read()
	if err != nil {
		return 0, nil, err
	}
	keys := []string{"node.id", "process.roles", "controller.listener.names", "listeners", "advertised.listeners"}
	l := &loader{given: map[string]given{}, node: &Node{static: map[string]value{}}}
	for _, key := range keys {
		if g, ok := all[key]; ok {
			l.given[key] = g
		} else if key != "advertised.listeners" {
			return 0, nil, fmt.Errorf("%s has no %s, so it is not a controller's server.properties", file, key)
		}
	}
	if err := l.parseAll(); err != nil {
		return 0, nil, err
	}
	if !slices.Contains(l.values.List("process.roles"), "controller") {
		return 0, nil, l.errorf("process.roles", "must include controller")
	}
	if l.node.Listeners, err = l.parseListeners("listeners"); err != nil {
		return 0, nil, err
	}
	if err := l.advertise(); err != nil {
		return 0, nil, err
	}
	for _, name := range l.values.List("controller.listener.names") {
		i := indexOf(l.node.Advertised, strings.ToUpper(name))
		if i < 0 {
			return 0, nil, l.errorf("controller.listener.names", "%s is not among listeners", printable(name))
		}
		listeners = append(listeners, l.node.Advertised[i])
	}
	return int32(l.values.Int64("node.id")), listeners, nil
}
