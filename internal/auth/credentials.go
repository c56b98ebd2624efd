package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"hash"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// SCRAM is one of the two SCRAM mechanisms, numbered as Kafka's requests have them.
type SCRAM int8

// The mechanisms.
const (
	SHA256 SCRAM = 1
	SHA512 SCRAM = 2
)

// The bounds of a credential's iterations. The lower is the default.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// SCRAMs lists the mechanisms.
var SCRAMs = []SCRAM{SHA256, SHA512}

// SCRAMNamed returns the mechanism with that name in SASL.
func SCRAMNamed(name string) (SCRAM, bool) {
	for _, s := range SCRAMs {
		if s.String() == name {
			return s, true
		}
	}
	return 0, false
}

func (s SCRAM) String() string {
	if s == SHA256 {
		return "SCRAM-SHA-256"
	}
	return "SCRAM-SHA-512"
}

func (s SCRAM) newHash() hash.Hash {
	if s == SHA256 {
		return sha256.New()
	}
	return sha512.New()
}

func (s SCRAM) digest(data []byte) []byte {
	h := s.newHash()
	h.Write(data)
	return h.Sum(nil)
}

func (s SCRAM) sign(key []byte, text string) []byte {
	mac := hmac.New(s.newHash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// Of returns a user's credential for the mechanism, or nil.
func (s SCRAM) Of(user metadata.User) *metadata.Credential {
	if s == SHA256 {
		return user.SHA256
	}
	return user.SHA512
}

// With returns the user with that credential, or with nil none, for the mechanism.
func (s SCRAM) With(user metadata.User, credential *metadata.Credential) metadata.User {
	if s == SHA256 {
		user.SHA256 = credential
	} else {
		user.SHA512 = credential
	}
	return user
}

// NewSalt returns a random salt.
func NewSalt() []byte { return []byte(rand.Text()) }

// Salted returns the salted password, which is what a request to set one carries. As in Kafka, the password's bytes
// are not normalized.
func (s SCRAM) Salted(password string, salt []byte, iterations int32) []byte {
	salted, _ := pbkdf2.Key(s.newHash, password, salt, int(iterations), s.newHash().Size()) // it fails only for a bad length
	return salted
}

// Credential returns what is stored of a salted password.
func (s SCRAM) Credential(salted, salt []byte, iterations int32) (*metadata.Credential, error) {
	const maxSaltBytes = 1024
	switch {
	case iterations < MinIterations || iterations > MaxIterations:
		return nil, protocol.Errorf(kerr.UnacceptableCredential, "The iterations must be from %d to %d, not %d.", MinIterations, MaxIterations, iterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return nil, protocol.Errorf(kerr.UnacceptableCredential, "The salt must have from 1 to %d bytes.", maxSaltBytes)
	case len(salted) != s.newHash().Size():
		return nil, protocol.Errorf(kerr.UnacceptableCredential, "A salted password for %s has %d bytes.", s, s.newHash().Size())
	}
	return &metadata.Credential{
		Salt: append([]byte(nil), salt...), Iterations: iterations,
		StoredKey: s.digest(s.sign(salted, "Client Key")), ServerKey: s.sign(salted, "Server Key"),
	}, nil
}
