package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/klamm-io/klamm/internal/metadata"
)

// Users finds a SCRAM user, who has no credentials if there is none.
type Users func(name string) metadata.User

// decoyKey gives each unknown user a salt that stays the same, so that a login does not tell who exists.
var decoyKey = NewSalt()

// credentialOf returns a user's credential, or one that no password fits.
func (s SCRAM) credentialOf(user metadata.User) *metadata.Credential {
	if credential := s.Of(user); credential != nil {
		return credential
	}
	salt := base32.StdEncoding.EncodeToString(s.sign(decoyKey, user.Name))[:len(decoyKey)]
	return &metadata.Credential{Salt: []byte(salt), Iterations: MinIterations}
}

// Check is for a password that arrives as it is, as it does in the console.
func (s SCRAM) Check(user metadata.User, password string) bool {
	stored := s.credentialOf(user)
	given, err := s.Credential(s.Salted(password, stored.Salt, stored.Iterations), stored.Salt, stored.Iterations)
	return err == nil && hmac.Equal(given.StoredKey, stored.StoredKey)
}

// scramExchange is the server's side of RFC 5802. It is not a library's because librdkafka before 2.6.1 repeats its
// part of the nonce, which those refuse.
type scramExchange struct {
	mechanism SCRAM
	users     Users

	// From the first step.
	user, header, nonce string
	credential          *metadata.Credential
	transcript          string
}

func (x *scramExchange) Step(_ context.Context, message []byte) ([]byte, *Session, error) {
	if x.credential == nil {
		challenge, err := x.challenge(string(message))
		if err != nil {
			return nil, nil, wrongLogin(x.user, err)
		}
		return []byte(challenge), nil, nil
	}
	signature, err := x.verify(string(message))
	if err != nil {
		return nil, nil, wrongLogin(x.user, err)
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(signature)), &Session{User: x.user}, nil
}

func (x *scramExchange) challenge(message string) (string, error) {
	const maxMessageBytes = 64 << 10 // it is held until the second one
	actAs, bare, err := cutHeader(message)
	if err != nil {
		return "", err
	}
	fields := strings.SplitN(bare, ",", 3)
	if len(message) > maxMessageBytes || len(fields) < 2 || !strings.HasPrefix(fields[0], "n=") || !strings.HasPrefix(fields[1], "r=") {
		return "", errMalformedSecret
	}
	if x.user = nameEscapes.Replace(fields[0][2:]); actAs != "" && actAs != x.user {
		return "", errOtherIdentity
	}
	x.header, x.nonce = message[:len(message)-len(bare)], fields[1][2:]+rand.Text()
	x.credential = x.mechanism.credentialOf(x.users(x.user))
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", x.nonce, base64.StdEncoding.EncodeToString(x.credential.Salt), x.credential.Iterations)
	x.transcript = bare + "," + challenge
	return challenge, nil
}

// verify checks the client's proof, and returns the server's.
func (x *scramExchange) verify(message string) ([]byte, error) {
	signed, encoded, _ := strings.Cut(message, ",p=")
	fields := strings.SplitN(signed, ",", 3)
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(fields) < 2 || fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(x.header)) ||
		!strings.HasPrefix(fields[1], "r=") || !strings.HasSuffix(fields[1], x.nonce) {
		return nil, errMalformedSecret
	}
	s, transcript := x.mechanism, x.transcript+","+signed
	clientKey := s.sign(x.credential.StoredKey, transcript)
	if len(proof) != len(clientKey) {
		return nil, errMalformedSecret
	}
	subtle.XORBytes(clientKey, clientKey, proof)
	// The credential is looked up again, so that an exchange which is held open does not outlast a password.
	if now := s.credentialOf(x.users(x.user)); !hmac.Equal(s.digest(clientKey), now.StoredKey) {
		return nil, errWrongPassword
	}
	return s.sign(x.credential.ServerKey, transcript), nil
}
