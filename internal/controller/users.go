package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const maxUserNameBytes = 32767

// credentialChange sets one credential, or with nil deletes it.
type credentialChange struct {
	mechanism auth.SCRAM
	upsertion *kmsg.AlterUserSCRAMCredentialsRequestUpsertion
}

// AlterUsers sets and deletes SCRAM credentials. A user's changes are made together or not at all.
func (c *Controller) AlterUsers(image *metadata.Image, req *kmsg.AlterUserSCRAMCredentialsRequest) (Decision, *kmsg.AlterUserSCRAMCredentialsResponse) {
	var names []string
	changes := map[string][]credentialChange{}
	add := func(name string, change credentialChange) {
		if changes[name] == nil {
			names = append(names, name)
		}
		changes[name] = append(changes[name], change)
	}
	for _, deletion := range req.Deletions {
		add(deletion.Name, credentialChange{mechanism: auth.SCRAM(deletion.Mechanism)})
	}
	for _, upsertion := range req.Upsertions {
		add(upsertion.Name, credentialChange{auth.SCRAM(upsertion.Mechanism), &upsertion})
	}

	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	for _, name := range names {
		user, err := changeUser(image.User(name), changes[name])
		if err == nil {
			x.emit(metadata.Record{User: &user})
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
		result.ErrorCode, result.ErrorMessage = outcome(err)
		resp.Results = append(resp.Results, result)
	}
	return x.decide(), resp
}

func changeUser(user metadata.User, changes []credentialChange) (_ metadata.User, err error) {
	if user.Name == "" || len(user.Name) > maxUserNameBytes {
		return user, protocol.Errorf(kerr.UnacceptableCredential, "A user's name must have from 1 to %d bytes.", maxUserNameBytes)
	}
	var done []auth.SCRAM
	for _, change := range changes {
		var credential *metadata.Credential
		switch mechanism, set := change.mechanism, change.upsertion; {
		case !slices.Contains(auth.SCRAMs, mechanism):
			err = protocol.Errorf(kerr.UnsupportedSaslMechanism, "SCRAM mechanism %d is unknown.", int8(mechanism))
		case slices.Contains(done, mechanism):
			err = protocol.Errorf(kerr.DuplicateResource, "The request changes the user's %s credential twice.", mechanism)
		case set != nil:
			credential, err = mechanism.Credential(set.SaltedPassword, set.Salt, set.Iterations)
		case mechanism.Of(user) == nil:
			err = protocol.Errorf(kerr.ResourceNotFound, "The user has no %s credential.", mechanism)
		}
		if err != nil {
			return user, err
		}
		user, done = change.mechanism.With(user, credential), append(done, change.mechanism)
	}
	return user, nil
}
