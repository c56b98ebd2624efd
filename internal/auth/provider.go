package auth

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"
)

const (
	providerTimeout  = 10 * time.Second
	maxProviderBytes = 1 << 20
)

// provider is a place of an identity provider's: a URL of HTTP, or a file.
type provider struct {
	url    *url.URL
	client *http.Client
}

// newProvider takes the trust store for HTTPS from the ssl. options of the login module, as Kafka does.
func newProvider(s Settings, key string, options map[string]string) (*provider, error) {
	location, err := url.Parse(s(key))
	if err != nil || location.Scheme != "file" && location.Scheme != "http" && location.Scheme != "https" {
		return nil, badSetting(key, "must be a URL that begins with https:, http: or file:")
	}
	config, err := readTLS(func(key string) string { return options[key] })
	if err != nil {
		return nil, &SettingError{jaasKey, err}
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: new(net.Dialer).DialContext, TLSClientConfig: config, DisableKeepAlives: true,
	}
	return &provider{url: location, client: &http.Client{Transport: transport, Timeout: providerTimeout}}, nil
}

func (p *provider) isFile() bool { return p.url.Scheme == "file" }

func (p *provider) get(ctx context.Context) ([]byte, error) {
	if p.isFile() {
		return os.ReadFile(p.url.Path + p.url.Opaque)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url.String(), nil)
	if err != nil {
		return nil, err
	}
	return p.do(req)
}

func (p *provider) do(req *http.Request) ([]byte, error) {
	req.Header.Set("Accept", "application/json")
	resp, err := p.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", p.url.Redacted(), resp.Status)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxProviderBytes))
}
