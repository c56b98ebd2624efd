package api_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

// secured is one node with the authorizer on, and the listeners OPEN, LOGIN and CONTROLLER. The user admin is a super user.
// Each user's password is the name and "-secret".
type secured struct {
	rig.Lone
	t        *testing.T
	settings map[string]string
	disk     *vfs.Mem
	admin    *rig.Conn

	mu  sync.Mutex
	log bytes.Buffer
}

func newSecured(t *testing.T, settings map[string]string) *secured {
	t.Parallel()
	return startSecured(t, settings)
}

func startSecured(t *testing.T, settings map[string]string) *secured {
	s := &secured{t: t, disk: vfs.NewMem(), settings: map[string]string{
		"listeners": "OPEN://127.0.0.1:0,LOGIN://127.0.0.1:0,CONTROLLER://127.0.0.1:0", "controller.listener.names": "CONTROLLER",
		"listener.security.protocol.map": "OPEN:PLAINTEXT,LOGIN:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT", "log.dirs": "/data", "http.listener": "",
		"authorizer.class.name": rig.Authorizer, "super.users": "User:admin", "connection.failed.authentication.delay.ms": "0",
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "log.dir.reserve.bytes": "0",
		"listener.name.login.plain.sasl.jaas.config": rig.PlainModule + `user_admin="admin-secret" user_ann="ann-secret" user_bo="bo-secret";`,
		"offsets.topic.num.partitions":               "1", "transaction.state.log.num.partitions": "1",
	}}
	maps.Copy(s.settings, settings)
	s.start()
	t.Cleanup(func() {
		s.Kill()
		if leak := regexp.MustCompile(`.*-secret.*`).FindString(s.logged()); leak != "" {
			t.Errorf("a secret is in the log: %s", leak)
		}
	})
	return s
}

func (s *secured) start() {
	s.t.Helper()
	s.Lone = rig.StartLone(s.t, s.settings, s.disk, io.MultiWriter(s, s.t.Output()))
	s.admin = s.as("admin")
}

func (s *secured) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *secured) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *secured) expectLog(pattern string) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if !regexp.MustCompile(pattern).MatchString(s.logged()) {
			return fmt.Errorf("nothing in the log matches %s", pattern)
		}
		return nil
	})
}

func (s *secured) address(listener string) string {
	for _, described := range s.Listeners() {
		if address, ok := strings.CutPrefix(described, listener+"://"); ok {
			return strings.Fields(address)[0]
		}
	}
	panic("no listener is named " + listener)
}

func (s *secured) as(user string) *rig.Conn {
	return rig.DialSecured(s.t, s.address("LOGIN"), nil, plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism())
}

func allowing(user string, operation kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: resource, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: auth.Principal(user), Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func (s *secured) grant(acls ...kmsg.CreateACLsRequestCreation) {
	s.t.Helper()
	s.succeed(&kmsg.CreateACLsRequest{Version: 3, Creations: acls})
}

// succeed sends a request as admin, which must meet no error.
func (s *secured) succeed(req kmsg.Request) {
	s.t.Helper()
	if resp := rig.Ask[kmsg.Response](s.admin, req); rig.ErrorCodes(resp) != nil {
		s.t.Fatalf("%+v", resp)
	}
}

// whoIs returns the principal of a connection, which the refusal of a request about the cluster names.
func whoIs(c *rig.Conn) (string, error) {
	resp, err := c.Try(&kmsg.DescribeUserSCRAMCredentialsRequest{})
	if err != nil {
		return "", err
	}
	message := resp.(*kmsg.DescribeUserSCRAMCredentialsResponse).ErrorMessage
	if message == nil {
		return "a super user", nil
	}
	principal, _, _ := strings.Cut(*message, " needs ")
	return principal, nil
}

func expectPrincipal(t *testing.T, c *rig.Conn, want string) {
	t.Helper()
	if got, err := whoIs(c); got != want {
		t.Errorf("the connection is of %q (%v), want %s", got, err, want)
	}
}

func expectRefused(t *testing.T, c *rig.Conn, why string) {
	t.Helper()
	if got, err := whoIs(c); err == nil || !strings.Contains(err.Error(), why) {
		t.Errorf("the connection is of %q (%v), want it refused with %q", got, err, why)
	}
}
