package api_test

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestALoginHasADeadline(t *testing.T) {
	s := newSecured(t, map[string]string{"connections.max.idle.ms": "2000"})
	ann, stranger := s.as("ann"), rig.Dial(t, s.address("LOGIN"))
	rig.Eventually(t, func() error {
		expectPrincipal(t, ann, "User:ann")
		// A version from the future is answered any number of times, so the connection is never idle.
		if _, err := stranger.Try(futureVersions{kmsg.NewPtrApiVersionsRequest()}); err == nil {
			return errors.New("a connection that has not logged in is still served")
		}
		return nil
	})
	s.expectLog(`it did not log in within 2s`)
	expectPrincipal(t, ann, "User:ann")
	if n := strings.Count(s.logged(), "did not log in"); n != 1 {
		t.Errorf("%d connections were closed for not logging in", n)
	}
}

// futureVersions is answered at version 0.
type futureVersions struct{ *kmsg.ApiVersionsRequest }

func (futureVersions) GetVersion() int16 { return 99 }
func (futureVersions) IsFlexible() bool  { return true }

func TestAFetchWaitsNoLongerThanAConnectionMayBeIdle(t *testing.T) {
	_, c := loneConn(t, map[string]string{"connections.max.idle.ms": "2000"})
	c.Create(rig.Topic{Name: "t"})
	req := rig.FetchRequest("t", 0)
	req.MinBytes, req.MaxWaitMillis = 1, math.MaxInt32
	rig.ExpectCode(t, c.Fetch(req).ErrorCode, nil)
}

func TestLoggingInAgainDoesNotUndoActingForAUser(t *testing.T) {
	s := newSecured(t, nil)
	socket, client := s.socket()
	logIn := func() {
		if _, err := auth.LogIn(t.Context(), socket, "", plain.Auth{User: "admin", Pass: "admin-secret"}.AsMechanism()); err != nil {
			t.Fatal(err)
		}
	}
	logIn()
	if err := api.ActAs(t.Context(), socket, auth.Caller{Principal: "User:ann", Host: "127.0.0.1"}); err != nil {
		t.Fatal(err)
	}
	logIn()
	resp, err := client.Request(t.Context(), &kmsg.DescribeUserSCRAMCredentialsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	rig.ExpectCode(t, resp.(*kmsg.DescribeUserSCRAMCredentialsResponse).ErrorCode, kerr.ClusterAuthorizationFailed)
}

func TestAFetchSessionIsOnlyItsUsers(t *testing.T) {
	s := newSecured(t, nil)
	s.admin.Create(rig.Topic{Name: "hidden"})
	inSession := func(c *rig.Conn, id, epoch int32) *kmsg.FetchResponse {
		req := rig.FetchRequest("hidden", 0)
		if req.SessionID, req.SessionEpoch = id, epoch; epoch != 0 {
			req.Topics = nil
		}
		return rig.Ask[*kmsg.FetchResponse](c, req)
	}
	id := inSession(s.admin, 0, 0).SessionID
	s.admin.Write("hidden", 0, "news")
	if resp := inSession(s.as("ann"), id, 1); resp.ErrorCode != kerr.FetchSessionIDNotFound.Code || bytes.Contains(resp.AppendTo(nil), []byte("hidden")) {
		t.Errorf("another user went on with the session: %+v", resp)
	}
	inSession(s.as("ann"), id, -1) // which would close it
	rig.ExpectCode(t, inSession(s.as("admin"), id, 1).ErrorCode, nil)
}

func TestAFloodOfRefusalsIsLoggedInPartAndHidesNobodyElses(t *testing.T) {
	s := newSecured(t, nil)
	ann := s.as("ann")
	const flood = 400
	for range flood {
		expectPrincipal(t, ann, "User:ann")
		wrong := s.with(plain.Auth{User: "ann", Pass: "wrong"}.AsMechanism())
		expectRefused(t, wrong, wrongLogin)
	}
	expectPrincipal(t, s.as("bo"), "User:bo")
	s.expectLog(`msg=denied principal=User:bo`)
	for _, line := range []string{"msg=denied principal=User:ann", `msg="login failed"`} {
		if n := strings.Count(s.logged(), line); n < 100 || n == flood {
			t.Errorf("%d of %d are logged as %s", n, flood, line)
		}
	}
}
