package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// The names of the mechanisms that are not SCRAM.
const (
	Plain       = "PLAIN"
	OAuthBearer = "OAUTHBEARER"
)

// Mechanisms lists the names of all that are supported.
var Mechanisms = []string{Plain, SHA256.String(), SHA512.String(), OAuthBearer}

// Exchange is the server's side of one login.
type Exchange interface {
	// Step answers one of the client's messages. It returns a Session once the client has proved who it is. An error
	// ends the exchange.
	Step(ctx context.Context, message []byte) (reply []byte, session *Session, err error)
}

// Session is the outcome of a login.
type Session struct {
	User string
	// Expires is when the proof stops being good, or zero.
	Expires time.Time
}

// LoginError is a login that failed. The client is told the Message alone, which is the same whatever was wrong.
type LoginError struct {
	Message string
	// User is who the client claimed to be, if that is known.
	User  string
	Cause error
}

func (e *LoginError) Error() string { return e.Cause.Error() }
func (e *LoginError) Unwrap() error { return e.Cause }

var (
	errWrongPassword   = errors.New("the user is unknown or the password is wrong")
	errOtherIdentity   = errors.New("the client asked to act as another user")
	errMalformedSecret = errors.New("the client's message is not in the mechanism's form")
)

func wrongLogin(user string, cause error) error {
	return &LoginError{Message: "Authentication failed: the user name or the password is wrong.", User: user, Cause: cause}
}

var nameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")

// cutHeader reads the header of RFC 5801 that SCRAM and OAUTHBEARER begin with. Binding to a channel is not offered.
func cutHeader(message string) (actAs, rest string, err error) {
	parts := strings.SplitN(message, ",", 3)
	if len(parts) < 3 || parts[0] != "n" && parts[0] != "y" || parts[1] != "" && !strings.HasPrefix(parts[1], "a=") {
		return "", "", fmt.Errorf("%w: its header is wrong", errMalformedSecret)
	}
	return nameEscapes.Replace(strings.TrimPrefix(parts[1], "a=")), parts[2], nil
}
