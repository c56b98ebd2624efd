package console

import (
	"crypto/rand"
	"reflect"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	sessionLifetime = 12 * time.Hour
	// Past maxSessions, a login ends the oldest.
	maxSessions = 1000
)

// sessions are the logins to this node. They end with it.
type sessions struct {
	// current returns a user's credentials as they are now.
	current func(user string) metadata.User

	mu      sync.Mutex
	byToken map[string]session
}

type session struct {
	// credentials are those of the login. The session ends when they change, or the user is deleted.
	credentials metadata.User
	began       time.Time
}

func (s *sessions) begin(credentials metadata.User, now time.Time) (token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byToken) >= maxSessions {
		oldest := ""
		for token, other := range s.byToken {
			if oldest == "" || other.began.Before(s.byToken[oldest].began) {
				oldest = token
			}
		}
		delete(s.byToken, oldest)
	}
	token = rand.Text()
	s.byToken[token] = session{credentials: credentials, began: now}
	return token
}

func (s *sessions) user(token string, now time.Time) (name string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.byToken[token]
	name = found.credentials.Name
	if !ok || now.Sub(found.began) > sessionLifetime || !reflect.DeepEqual(found.credentials, s.current(name)) {
		delete(s.byToken, token)
		return "", false
	}
	return name, true
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byToken, token)
}
