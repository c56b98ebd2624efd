package auth

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	serverHandlerKey = "sasl.server.callback.handler.class"
	oauthPackage     = "org.apache.kafka.common.security.oauthbearer."
	// unsignedHandler, if it is named, takes any unsigned token at its word.
	unsignedHandler = oauthPackage + "internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"
	// tokenRefusal is all that a client is told, as RFC 7628 has it.
	tokenRefusal = `{"status":"invalid_token"}`
)

// signatureAlgorithms are those with a public key. A shared secret has no place in a published set of keys.
var signatureAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// tokenChecker judges the tokens of one listener.
type tokenChecker struct {
	keys      *keySet // nil where tokens are unsigned
	expected  jwt.Expected
	skew      time.Duration
	userClaim string
}

func newTokenChecker(s Settings, logger *slog.Logger) (*tokenChecker, error) {
	const audienceKey, issuerKey = "sasl.oauthbearer.expected.audience", "sasl.oauthbearer.expected.issuer"
	options, err := readJAAS(s, oauthModule)
	if err != nil {
		return nil, err
	}
	skewSeconds, _ := strconv.Atoi(s("sasl.oauthbearer.clock.skew.seconds"))
	t := &tokenChecker{
		expected: jwt.Expected{Issuer: s(issuerKey)}, skew: time.Duration(skewSeconds) * time.Second, userClaim: s("sasl.oauthbearer.sub.claim.name"),
	}
	if s(audienceKey) != "" {
		t.expected.AnyAudience = strings.Split(s(audienceKey), ",")
	}
	switch {
	case s(serverHandlerKey) == unsignedHandler:
		logger.Warn("OAUTHBEARER takes unsigned tokens, so a client can be any user; that is for tests only")
		return t, nil
	case s(jwksKey) == "":
		return nil, badSetting(jwksKey, "must be set, so that the tokens of OAUTHBEARER can be checked")
	case s(audienceKey) == "" && s("sasl.oauthbearer.allow.unverified.audience") != "true":
		return nil, badSetting(audienceKey, "must be set, or else sasl.oauthbearer.allow.unverified.audience=true")
	case s(issuerKey) == "" && s("sasl.oauthbearer.allow.unverified.issuer") != "true":
		return nil, badSetting(issuerKey, "must be set, or else sasl.oauthbearer.allow.unverified.issuer=true")
	}
	t.keys, err = newKeySet(s, options, logger)
	return t, err
}

// check never quotes the token in an error.
func (t *tokenChecker) check(ctx context.Context, token string) (*Session, error) {
	payload, err := t.verify(ctx, token)
	if err != nil {
		return nil, err
	}
	var claims jwt.Claims
	var all map[string]any
	if json.Unmarshal(payload, &claims) != nil || json.Unmarshal(payload, &all) != nil {
		return nil, errors.New("the token's claims cannot be read")
	}
	user, _ := all[t.userClaim].(string)
	if strings.TrimSpace(user) == "" || claims.Expiry == nil {
		return nil, fmt.Errorf("the token lacks the claim %s or exp", t.userClaim)
	}
	if err := claims.ValidateWithLeeway(t.expected, t.skew); err != nil {
		return nil, err
	}
	return &Session{User: user, Expires: claims.Expiry.Time()}, nil
}

func (t *tokenChecker) verify(ctx context.Context, token string) (payload []byte, err error) {
	if t.keys == nil {
		if !strings.HasSuffix(token, ".") {
			return nil, errors.New("the token is signed, and this listener has no keys")
		}
		return claimsOf(token)
	}
	signed, err := jose.ParseSignedCompact(token, signatureAlgorithms)
	if err != nil {
		return nil, errors.New("the token is not a JWT that is signed with a public key's algorithm")
	}
	keys := t.keys.find(ctx, signed.Signatures[0].Header.KeyID)
	if len(keys) == 0 {
		return nil, errors.New("the token's key is not in the JWKS")
	}
	for _, key := range keys {
		if payload, err := signed.Verify(key); err == nil {
			return payload, nil
		}
	}
	return nil, errors.New("the token's signature is wrong")
}

// claimsOf returns what a JWT says, unchecked.
func claimsOf(token string) ([]byte, error) {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil, errors.New("the token is not a JWT")
	}
	return base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
}

// oauthExchange is the server's side of RFC 7628, where a refusal is a challenge that the client has to answer.
type oauthExchange struct {
	checker *tokenChecker
	refusal error
}

func (x *oauthExchange) Step(ctx context.Context, message []byte) ([]byte, *Session, error) {
	if x.refusal != nil {
		return nil, nil, x.refusal
	}
	refuse := func(cause error) error { return &LoginError{Message: tokenRefusal, Cause: cause} }
	actAs, rest, err := cutHeader(string(message))
	_, rest, hasAuth := strings.Cut(rest, "\x01auth=")
	credentials, _, isWhole := strings.Cut(rest, "\x01")
	scheme, token, _ := strings.Cut(credentials, " ")
	if err != nil || !hasAuth || !isWhole || !strings.EqualFold(scheme, "Bearer") {
		return nil, nil, refuse(errMalformedSecret)
	}
	session, err := x.checker.check(ctx, strings.TrimSpace(token))
	switch {
	case err != nil:
		x.refusal = refuse(err)
		return []byte(tokenRefusal), nil, nil
	case actAs != "" && actAs != session.User:
		return nil, nil, refuse(errOtherIdentity)
	}
	return nil, session, nil
}
