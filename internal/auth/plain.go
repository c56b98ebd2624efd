package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"strings"
)

// plainUsers holds the digest of each user's password, so that comparing takes the same time whatever its length.
type plainUsers map[string][sha256.Size]byte

func readPlainUsers(s Settings) (plainUsers, error) {
	options, err := readJAAS(s, plainModule)
	if err != nil {
		return nil, err
	}
	users := plainUsers{}
	for name, password := range withPrefix(options, "user_") {
		users[name] = sha256.Sum256([]byte(password))
	}
	if len(users) == 0 {
		return nil, badSetting(jaasKey, `must list the users of PLAIN: %s required user_alice="her password";`, plainModule)
	}
	return users, nil
}

func (users plainUsers) check(user, password string) bool {
	wanted, exists := users[user]
	given := sha256.Sum256([]byte(password))
	return hmac.Equal(wanted[:], given[:]) && exists && user != "" && password != ""
}

// Step takes the one message of RFC 4616.
func (users plainUsers) Step(_ context.Context, message []byte) ([]byte, *Session, error) {
	parts := strings.SplitN(string(message), "\x00", 4)
	if len(parts) != 3 {
		return nil, nil, wrongLogin("", errMalformedSecret)
	}
	actAs, user, password := parts[0], parts[1], parts[2]
	switch {
	case !users.check(user, password):
		return nil, nil, wrongLogin(user, errWrongPassword)
	case actAs != "" && actAs != user:
		return nil, nil, &LoginError{Message: "Authentication failed: a user cannot act as another.", User: user, Cause: errOtherIdentity}
	}
	return nil, &Session{User: user}, nil
}
