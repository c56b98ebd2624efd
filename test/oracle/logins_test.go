package oracle

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/rig"
)

func handshake(mechanism string) *kmsg.SASLHandshakeRequest {
	return &kmsg.SASLHandshakeRequest{Mechanism: mechanism}
}

func token(text string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(text)}
}

// converse sends requests on a new connection to the listener with SASL, and then sees whether that is logged in.
func (s *side) converse(label string, requests ...kmsg.Request) {
	s.through(rig.Dial(s.t, s.loginAddress()), func() {
		for _, req := range append(requests, metadataOf()) {
			if resp, err := s.conn().Try(s.versioned(req)); req.Key() == kmsg.ApiVersions.Int16() && err == nil {
				s.note(label+": versions", struct{ Answered bool }{true})
			} else {
				if offer, ok := resp.(*kmsg.SASLHandshakeResponse); ok {
					slices.Sort(offer.SupportedMechanisms)
				}
				if s.noteReply(label, req, resp, err, nil); err != nil {
					return
				}
			}
		}
	})
}

func TestLogins(t *testing.T) {
	versions := func() kmsg.Request {
		return &kmsg.ApiVersionsRequest{ClientSoftwareName: "a", ClientSoftwareVersion: "1", NodeID: -1}
	}
	const good = "\x00free\x00secret"
	guarded.eachVersion(t, kmsg.SASLAuthenticate, func(s *side, _ int16) {
		s.check("on a listener without SASL", token(good))
		s.converse("good", versions(), handshake("PLAIN"), token(good))
		s.converse("as oneself", handshake("PLAIN"), token("free"+good))
		s.converse("as another", handshake("PLAIN"), token("reader"+good))
		s.converse("a wrong password", handshake("PLAIN"), token("\x00free\x00wrong"))
		s.converse("an unknown user", handshake("PLAIN"), token("\x00unknown\x00secret"))
		s.converse("malformed", handshake("PLAIN"), token("free"))
		s.converse("a token too many", handshake("PLAIN"), token(good), token(good))
		s.converse("again", handshake("PLAIN"), token(good), handshake("PLAIN"), token(good))
		s.converse("again as another", handshake("PLAIN"), token(good), handshake("PLAIN"), token("\x00reader\x00secret"))
	})
	guarded.eachVersion(t, kmsg.SASLHandshake, func(s *side, version int16) {
		s.check("on a listener without SASL", handshake("PLAIN"))
		s.converse("a mechanism that is off", handshake("SCRAM-SHA-512"))
		if version > 0 { // after version 0 there are no more requests, but bare tokens
			s.converse("none")
			s.converse("versions twice", versions(), versions())
			s.through(rig.Dial(s.t, s.loginAddress()), func() {
				s.ask(handshake("PLAIN"))
				s.check("no token", metadataOf(), differs("unfinished-login", `Closed=true|=absent`))
			})
		}
	})
}

func TestUsersAreManagedAlike(t *testing.T) {
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	type deletion = kmsg.AlterUserSCRAMCredentialsRequestDeletion
	set := func(name string, mechanism auth.SCRAM, iterations int32) upsertion {
		salt := []byte("salt")
		return upsertion{Name: name, Mechanism: int8(mechanism), Iterations: iterations, Salt: salt, SaltedPassword: mechanism.Salted("secret", salt, 4096)}
	}
	describe := func(names ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
		req := &kmsg.DescribeUserSCRAMCredentialsRequest{}
		for _, name := range names {
			req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
		}
		return req
	}
	guarded.compare(t, func(s *side) {
		s.check("set", &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []upsertion{
			set("ann", auth.SHA256, 4096), set("bo", auth.SHA512, 16384), set("few", auth.SHA256, 4095), set("many", auth.SHA256, 16385),
			set("", auth.SHA256, 4096), set("odd", 3, 4096), set("twice", auth.SHA256, 4096), set("twice", auth.SHA256, 4096),
		}})
		s.check("a second mechanism", &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []upsertion{set("bo", auth.SHA256, 8192)}})
		s.await(describe("bo"), `Iterations=8192`)
		s.check("all", describe())
		s.check("some", describe("ann", "bo", "bo", "unknown"))
		s.check("delete", &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []deletion{{Name: "ann", Mechanism: 1}, {Name: "bo", Mechanism: 2}, {Name: "unknown", Mechanism: 1}}})
		s.await(describe("ann"), `RESOURCE_NOT_FOUND`)
		s.check("what is left", describe())
		s.check("both at once", &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []upsertion{set("both", auth.SHA256, 4096), set("both", auth.SHA512, 4096)}},
			differs("both-credentials", `ErrorCode=NONE`))
	})
}
