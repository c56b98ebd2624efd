package config

import (
	"slices"
	"strconv"
	"strings"
)

// Voter is one of the controllers that found a cluster.
type Voter struct {
	ID      int32
	Address string
}

func (l *loader) quorum() error {
	const votersKey, bootstrapKey = "controller.quorum.voters", "controller.quorum.bootstrap.servers"
	n := l.node
	for _, item := range l.values.List(votersKey) {
		idText, address, _ := strings.Cut(item, "@")
		id, err := strconv.ParseInt(idText, 10, 32)
		if err != nil || id < 0 || !isDialable(address) {
			return l.errorf(votersKey, "%q must be id@host:port", item)
		}
		if slices.ContainsFunc(n.Voters, func(v Voter) bool { return v.ID == int32(id) || v.Address == address }) {
			return l.errorf(votersKey, "%q repeats the id or the address of another voter", item)
		}
		n.Voters = append(n.Voters, Voter{int32(id), address})
	}
	for _, address := range l.values.List(bootstrapKey) {
		if !isDialable(address) {
			return l.errorf(bootstrapKey, "%q must be host:port", address)
		}
		n.Bootstrap = append(n.Bootstrap, address)
	}
	if !n.IsController && len(n.Voters)+len(n.Bootstrap) == 0 {
		return l.errorf("process.roles", "a node that is not a controller needs %s or %s", votersKey, bootstrapKey)
	}
	if n.IsController && len(n.Voters) > 0 && l.ownVoterAddress() == "" {
		return l.errorf(votersKey, "must include this controller, whose node.id is %d", n.ID)
	}
	return nil
}

func (l *loader) ownVoterAddress() string {
	for _, voter := range l.node.Voters {
		if voter.ID == l.node.ID {
			return voter.Address
		}
	}
	return ""
}
