package auth

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// Reloader keeps a TLS configuration as its settings and their files are now. It is safe for concurrent use.
type Reloader struct {
	settings func() Settings
	build    func(Settings) (*tls.Config, error)
	logger   *slog.Logger

	mu     sync.Mutex
	config *tls.Config
	tried  [sha256.Size]byte // the fingerprint of the last build, whether or not it failed
}

// NewReloader builds the first configuration, with ClientTLS or ServerTLS.
func NewReloader(settings func() Settings, build func(Settings) (*tls.Config, error), logger *slog.Logger) (r *Reloader, err error) {
	s := settings()
	r = &Reloader{settings: settings, build: build, logger: logger, tried: fingerprint(s)}
	if r.config, err = build(s); err != nil {
		return nil, err
	}
	return r, nil
}

// Current reads the stores, which costs little beside a handshake. One that is half written or wrong leaves the last
// good configuration in force.
func (r *Reloader) Current() *tls.Config {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.settings()
	if now := fingerprint(s); now != r.tried {
		r.tried = now
		if config, err := r.build(s); err != nil {
			r.logger.Warn("keeping the TLS stores that were loaded before", "cause", err.Error())
		} else {
			r.config = config
			r.logger.Info("reloaded the TLS stores")
		}
	}
	return r.config
}

// Server returns a configuration that asks Current at each handshake.
func (r *Reloader) Server() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return r.Current(), nil }}
}

func fingerprint(s Settings) [sha256.Size]byte {
	h := sha256.New()
	for _, key := range append([]string{clientAuthKey}, TLSKeys...) {
		fmt.Fprintf(h, "%q", s(key))
	}
	for _, key := range []string{keyStoreKey, trustStoreKey} {
		data, _ := os.ReadFile(s(key)) // a failure shows in the build
		fmt.Fprint(h, len(data), ":")
		h.Write(data)
	}
	return [sha256.Size]byte(h.Sum(nil))
}
