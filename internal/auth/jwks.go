package auth

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	jwksKey = "sasl.oauthbearer.jwks.endpoint.url"

	// minKeySetAge bounds how often tokens with unknown keys can have the set fetched.
	minKeySetAge = time.Second
)

// keySet is an identity provider's JWKS. A login fetches it anew if it is old or lacks the token's key. The last good
// one stays in force while the provider is down.
type keySet struct {
	provider *provider
	maxAge   time.Duration
	logger   *slog.Logger

	mu       sync.Mutex
	keys     []jose.JSONWebKey
	due      time.Time     // when it is old
	tried    time.Time     // when the last fetch ended
	fetching chan struct{} // closed when the fetch under way ends; nil if there is none
}

func newKeySet(s Settings, options map[string]string, logger *slog.Logger) (*keySet, error) {
	provider, err := newProvider(s, jwksKey, options)
	if err != nil {
		return nil, err
	}
	k := &keySet{provider: provider, maxAge: s.millis("sasl.oauthbearer.jwks.endpoint.refresh.ms"), logger: logger}
	if provider.isFile() { // a provider on the network may be down for now, and must not keep the node from starting
		if _, err := k.fetch(context.Background()); err != nil {
			return nil, &SettingError{jwksKey, err}
		}
	}
	return k, nil
}

// find returns the keys with an id, or for "" all.
func (k *keySet) find(ctx context.Context, id string) []jose.JSONWebKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	isMissing := len(k.withID(id)) == 0
	switch now, done := time.Now(), k.fetching; {
	case done == nil && (isMissing || now.After(k.due)) && now.Sub(k.tried) >= minKeySetAge:
		k.refresh(ctx)
	case done != nil && isMissing:
		k.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		k.mu.Lock()
	}
	return k.withID(id)
}

func (k *keySet) withID(id string) (keys []jose.JSONWebKey) {
	for _, key := range k.keys {
		if id == "" || key.KeyID == id {
			keys = append(keys, key)
		}
	}
	return keys
}

// refresh gives up the lock meanwhile, so that a slow provider holds up no login whose key is known.
func (k *keySet) refresh(ctx context.Context) {
	k.fetching = make(chan struct{})
	k.mu.Unlock()
	keys, err := k.fetch(ctx)
	k.mu.Lock()
	close(k.fetching)
	k.fetching, k.tried = nil, time.Now()
	if err != nil {
		k.logger.Warn("cannot read the JWKS; the keys read before, if any, stay in force", "cause", err.Error())
		return
	}
	k.keys, k.due = keys, k.tried.Add(k.maxAge)
}

// fetch passes over the keys that are of an unknown kind or not for signatures.
func (k *keySet) fetch(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	data, err := k.provider.get(ctx)
	if err != nil {
		return nil, err
	}
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(data, &set) != nil || set.Keys == nil {
		return nil, errors.New("it is not a JSON Web Key Set")
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.Use != "enc" {
			if key = key.Public(); key.Valid() {
				keys = append(keys, key)
			}
		}
	}
	return keys, nil
}
