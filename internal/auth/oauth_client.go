package auth

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

func tokenMechanism(s Settings) (sasl.Mechanism, error) {
	options, err := readJAAS(s, oauthModule)
	if err != nil {
		return nil, err
	}
	token, err := tokenSource(s, options)
	if err != nil {
		return nil, err
	}
	extensions := withPrefix(options, "extension_")
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		text, err := token(ctx)
		if err != nil {
			return oauth.Auth{}, &SettingError{tokenURLKey, fmt.Errorf("cannot get a token: %w", err)}
		}
		return oauth.Auth{Token: text, Extensions: extensions}, nil
	}), nil
}

func tokenSource(s Settings, options map[string]string) (func(context.Context) (string, error), error) {
	if s(tokenURLKey) == "" {
		if claims := withPrefix(options, "unsecuredLoginStringClaim_"); len(claims) > 0 {
			return func(context.Context) (string, error) {
				return unsignedToken(claims, options["unsecuredLoginLifetimeSeconds"])
			}, nil
		}
		return nil, badSetting(tokenURLKey, "must name where OAUTHBEARER gets its token: an identity provider's URL, or a file: that holds one")
	}
	provider, err := newProvider(s, tokenURLKey, options)
	if err != nil {
		return nil, err
	}
	if provider.isFile() {
		return func(ctx context.Context) (string, error) {
			token, err := provider.get(ctx)
			return strings.TrimSpace(string(token)), err
		}, nil
	}
	grant := &clientGrant{
		provider: provider, scope: cmp.Or(s(scopeKey), options["scope"]),
		id: cmp.Or(s(clientIDKey), options["clientId"]), secret: cmp.Or(s(clientSecretKey), options["clientSecret"]),
	}
	if grant.id == "" || grant.secret == "" {
		return nil, badSetting(clientIDKey, "must be set with %s, or else clientId and clientSecret in %s", clientSecretKey, jaasKey)
	}
	if strings.EqualFold(s(urlEncodeKey), "true") {
		grant.id, grant.secret = url.QueryEscape(grant.id), url.QueryEscape(grant.secret)
	}
	return grant.token, nil
}

// unsignedToken is what Kafka's client sends where it has no provider, for tests.
func unsignedToken(texts map[string]string, lifetimeSeconds string) (string, error) {
	lifetime, err := strconv.ParseInt(cmp.Or(lifetimeSeconds, "3600"), 10, 32)
	if err != nil {
		return "", errors.New("unsecuredLoginLifetimeSeconds is not a number")
	}
	claims := map[string]any{"iat": time.Now().Unix(), "exp": time.Now().Unix() + lifetime}
	for name, text := range texts {
		claims[name] = text
	}
	payload, err := json.Marshal(claims)
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(payload) + ".", err
}

// clientGrant gets tokens by OAuth's grant of client credentials.
type clientGrant struct {
	provider          *provider
	id, secret, scope string

	mu             sync.Mutex
	last           string
	renew, expires time.Time
}

// token keeps a token for half of its life, and for the rest while the provider is down.
func (g *clientGrant) token(ctx context.Context) (string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().Before(g.renew) {
		return g.last, nil
	}
	token, err := g.request(ctx)
	if err != nil {
		if time.Now().Before(g.expires) {
			return g.last, nil
		}
		return "", err
	}
	var claims jwt.Claims
	if payload, err := claimsOf(token); err == nil && json.Unmarshal(payload, &claims) == nil {
		g.last, g.expires = token, claims.Expiry.Time()
		g.renew = time.Now().Add(time.Until(g.expires) / 2)
	}
	return token, nil
}

func (g *clientGrant) request(ctx context.Context) (string, error) {
	form := url.Values{"grant_type": {"client_credentials"}}
	if g.scope != "" {
		form.Set("scope", g.scope)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, g.provider.url.String(), strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	req.SetBasicAuth(g.id, g.secret)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	body, err := g.provider.do(req)
	if err != nil {
		return "", err
	}
	var answer struct {
		AccessToken string `json:"access_token"`
	}
	if json.Unmarshal(body, &answer) != nil || answer.AccessToken == "" {
		return "", fmt.Errorf("%s gave no access_token", g.provider.url.Redacted())
	}
	return answer.AccessToken, nil
}
