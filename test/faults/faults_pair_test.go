//go:build linux

package faults

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
)

func (s *strike) awaitRoles() (primary, standby *site, ok bool) {
	ok = s.await("finding the standby", func() (err error) { primary, standby, err = s.findRoles(); return err })
	return primary, standby, ok
}

func (s *strike) switchOver() bool {
	s.operating.Lock()
	defer s.operating.Unlock()
	_, standby, ok := s.awaitRoles()
	if ok {
		s.command(pick(s.Rand, standby.nodes), admin.LinkCommand{Verb: admin.LinkSwitchover})
	}
	successor, _, ok := s.awaitRoles()
	return ok && successor == standby
}

func (s *strike) switchOverAndKill() bool {
	s.operating.Lock()
	defer s.operating.Unlock()
	_, standby, ok := s.awaitRoles()
	if !ok {
		return false
	}
	through := pick(s.Rand, standby.nodes)
	return s.killAtStep(s.sites, func() { s.command(through, admin.LinkCommand{Verb: admin.LinkSwitchover}) },
		metadata.TakingOver, metadata.Yielding, metadata.Demoting, metadata.Standby, metadata.Primary)
}

// switchOverAndDelay has the copy of one broker's partitions trail that of the others.
func (s *strike) switchOverAndDelay() (hasSwitched bool) {
	primary, standby, ok := s.awaitRoles()
	if !ok {
		return false
	}
	rules := cutting(parties(pick(s.Rand, primary.nodes)), parties(standby.nodes...))
	for i := range rules {
		rules[i].delay = s.between(100*time.Millisecond, 400*time.Millisecond)
	}
	return s.impair(rules, func() { hasSwitched = s.switchOver() }) && hasSwitched
}

// command may fail, since other faults go on.
func (r *round) command(through *node, command admin.LinkCommand) {
	_, err := through.link(r.ctx, command)
	r.note("the %s through %v returns %v", command.Verb, through, err)
}

// failOverAndBack cuts the sites apart, so that the primary takes writes which are then lost, and may kill that too.
func (s *strike) failOverAndBack() bool {
	s.operating.Lock()
	defer s.operating.Unlock()
	primary, standby, ok := s.awaitRoles()
	if !ok {
		return false
	}
	insist := func(at *site, command admin.LinkCommand, want metadata.Role, steps ...metadata.Role) {
		s.killAtStep([]*site{at}, func() {
			turn := 0
			s.await(command.Verb, func() error {
				if v, err := at.look(s.ctx); err != nil || v.Role() == want {
					return err
				}
				turn++
				s.command(at.nodes[turn%len(at.nodes)], command)
				return fmt.Errorf("the site is %s", at.last.Load().Role())
			})
		}, steps...)
	}
	failOver := func() {
		insist(standby, admin.LinkCommand{Verb: admin.LinkFailover, Force: true}, metadata.Primary, metadata.FailingOver, metadata.Recovering, metadata.Primary)
	}
	s.impair(cuttingBothWays(parties(primary.nodes...), parties(standby.nodes...)), func() {
		if s.hold(); s.IntN(2) == 0 {
			failOver()
			return
		}
		defer seize(primary.nodes...)()
		s.killWhile(failOver, primary.nodes...)
	})
	insist(primary, admin.LinkCommand{Verb: admin.LinkFailback}, metadata.Standby, metadata.Salvaging, metadata.Cutting, metadata.Standby)
	return s.ctx.Err() == nil
}

// killAtStep watches the logs for one of the steps while do runs. It then kills a site's coordinator, its controller, or
// all of it.
func (s *strike) killAtStep(sites []*site, do func(), steps ...metadata.Role) (hasKilled bool) {
	step, site := pick(s.Rand, steps), pick(s.Rand, sites)
	victims := pick(s.Rand, [][]*node{site.nodes[:1], {site.controller()}, site.nodes})
	logs := followLogs(s.nodes())
	ctx, cancel := context.WithCancel(s.ctx)
	var doing sync.WaitGroup
	defer doing.Wait()
	doing.Go(func() { do(); cancel() })
	if !awaitRoleInLogs(ctx, logs, step) {
		return false
	}
	defer seize(victims...)()
	s.note("at the step to %v", step)
	return s.killWhile(s.hold, victims...)
}

func followLogs(nodes []*node) (logs []*os.File) {
	for _, n := range nodes {
		if file, err := os.Open(filepath.Join(n.Dir, "server.log")); err == nil {
			_, _ = file.Seek(0, io.SeekEnd)
			logs = append(logs, file)
		}
	}
	return logs
}

// awaitRoleInLogs closes them.
func awaitRoleInLogs(ctx context.Context, logs []*os.File, role metadata.Role) bool {
	for _, file := range logs {
		defer file.Close()
	}
	hasNews := func(file *os.File) bool {
		news, _ := io.ReadAll(file)
		return strings.Contains(strings.ReplaceAll(string(news), `"`, ""), " role="+role.String())
	}
	for isWaiting := true; isWaiting; {
		if isWaiting = flow.Pause(ctx, time.Millisecond); slices.ContainsFunc(logs, hasNews) {
			return true
		}
	}
	return false
}
