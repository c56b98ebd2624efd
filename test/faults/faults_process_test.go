//go:build linux

package faults

import (
	"errors"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

// seize keeps other faults off the nodes, which must be in their order, until it is undone.
func seize(nodes ...*node) (release func()) {
	for _, n := range nodes {
		n.busy.Lock()
	}
	return func() {
		for _, n := range nodes {
			n.busy.Unlock()
		}
	}
}

// killWhile has nodes that were seized be dead for as long as meanwhile runs.
func (s *strike) killWhile(meanwhile func(), nodes ...*node) bool {
	s.note("kill -9 %v", nodes)
	for _, n := range nodes {
		if !n.stop(n.Kill) {
			s.alarm("%v had exited", n)
		}
	}
	meanwhile()
	for _, i := range s.Perm(len(nodes)) {
		if s.restart(nodes[i]); len(nodes) > 1 {
			flow.Pause(s.ctx, s.between(0, 200*time.Millisecond))
		}
	}
	return true
}

func (s *strike) restart(n *node) {
	s.note("start %v", n)
	if err := n.start(); err != nil {
		s.alarm("%v cannot be started: %v", n, err)
	}
}

func (s *strike) kill() bool {
	n := s.victim()
	defer seize(n)()
	return s.killWhile(s.hold, n)
}

func (s *strike) killAll() bool {
	nodes := s.victim().site.nodes
	defer seize(nodes...)()
	return s.killWhile(func() {}, nodes...)
}

// killInRecovery kills a node again and again, just as it has started.
func (s *strike) killInRecovery() bool {
	n := s.victim()
	defer seize(n)()
	for range 4 {
		s.killWhile(func() {}, n)
		flow.Pause(s.ctx, s.between(10*time.Millisecond, 200*time.Millisecond))
	}
	return true
}

func (s *strike) pause() bool {
	n := s.victim()
	defer seize(n)()
	s.note("pause %v", n)
	err := n.Pause()
	s.hold()
	return errors.Join(err, n.Resume()) == nil
}

func (s *strike) rollingRestart() bool {
	for _, n := range s.victim().site.nodes {
		release := seize(n)
		// A node that has only just been started has no handler for the signal.
		if s.await("listening", func() error { return n.checkListens(s.ctx) }) {
			s.note("stop %v", n)
			status := 0
			if n.stop(func() { status = n.Terminate() }); status != 0 {
				s.alarm("%v stopped with the status %d", n, status)
			}
			s.restart(n)
		}
		if release(); !s.awaitWhole() {
			return false
		}
	}
	return true
}
