package console

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/config"
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// knownHosts returns the names that are this node's own, and those that its operator has added.
func knownHosts(node *config.Node) []string {
	machine, _ := os.Hostname()
	listening, _, _ := net.SplitHostPort(node.HTTP.Address)
	hosts := append([]string{"localhost", machine, listening}, node.Static().List("http.allowed.hosts")...)
	for _, listener := range node.Advertised {
		hosts = append(hosts, listener.Host)
	}
	return hosts
}

// guard keeps other sites from using a visitor's browser against the node.
func guard(hosts []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		switch {
		case !isOwnHost(hosts, r.Host):
			http.Error(w, "This node is not known by that host name. If the name is yours, add it to http.allowed.hosts.", http.StatusForbidden)
		case r.Method != http.MethodGet && r.Method != http.MethodHead && !isSameOrigin(r):
			http.Error(w, "Changes are taken only from the console's own pages.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost takes any IP address: it is a name that another site can point at this node, and so share its origin.
func isOwnHost(hosts []string, header string) bool {
	host := strings.TrimSuffix((&url.URL{Host: header}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	return host != "" && slices.ContainsFunc(hosts, func(known string) bool { return strings.EqualFold(known, host) })
}

// isSameOrigin, unlike http.CrossOriginProtection, also refuses a request that does not say where it comes from.
func isSameOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err == nil && strings.EqualFold(origin.Host, r.Host)
}
