package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const listenerPrefix = "listener.name."

// ListenerKey returns the key that sets something for one listener, and if a mechanism is given, for that alone.
func ListenerKey(listener, mechanism, name string) string {
	if mechanism != "" {
		listener += "." + mechanism
	}
	return listenerPrefix + strings.ToLower(listener) + "." + name
}

// OfListener returns a setting as text, as it is for a listener and for one of its SASL mechanisms, or for "".
func (v *Values) OfListener(listener, mechanism, name string) string {
	if text, ok := v.SetForListener(listener, mechanism, name); ok {
		return text
	}
	if v.table.byName[name] == nil {
		return ""
	}
	return v.String(name)
}

// SetForListener is OfListener without the fallback on the setting of the whole node.
func (v *Values) SetForListener(listener, mechanism, name string) (string, bool) {
	for _, key := range []string{ListenerKey(listener, mechanism, name), ListenerKey(listener, "", name)} {
		for _, l := range v.layers {
			if found, ok := l.values[key]; ok {
				return found.text, true
			}
		}
	}
	return "", false
}

// isSecurity reports whether a setting is about TLS or SASL. Each listener may have its own value of those.
func isSecurity(name string) bool {
	return strings.HasPrefix(name, "ssl.") || strings.HasPrefix(name, "sasl.") ||
		name == "connections.max.reauth.ms" || name == "connection.failed.authentication.delay.ms"
}

// lookup returns the row for a key, which may be a listener's own, or nil.
func (t table) lookup(key string) *setting {
	if s := t.byName[key]; s != nil {
		return s
	}
	if bare, ok := withoutListener(key); ok {
		return t.byName[bare]
	}
	return nil
}

// listenerEntries describes the settings that listeners have of their own.
func (v *Values) listenerEntries() (entries []Entry) {
	keys := map[string]bool{}
	for _, l := range v.layers {
		for key := range l.values {
			if strings.HasPrefix(key, listenerPrefix) {
				keys[key] = true
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		own := *v.table.lookup(key)
		own.name = key
		entry := own.entry(v.resolve(&own))
		entry.ReadOnly, entry.Synonyms = own.scope == 0, v.given(&own)
		entries = append(entries, entry)
	}
	return entries
}

// checkSecurity refuses, or warns of, the settings that look as if they protected something and do not.
func (l *loader) checkSecurity() error {
	n := l.node
	isSecured := slices.ContainsFunc(n.Listeners, func(l Listener) bool { return l.Protocol != plaintext })
	for _, key := range slices.Sorted(maps.Keys(l.given)) {
		name, _, _ := strings.Cut(strings.TrimPrefix(key, listenerPrefix), ".")
		switch {
		case isClientKey(key) && !isSecured:
			return l.errorf(key, "is a client's setting. A listener gets its protocol from listeners and listener.security.protocol.map")
		case isClientKey(key):
			n.Warnings = append(n.Warnings, l.about(key, "is a client's setting, and is ignored"))
		case (key == "super.users" || key == "allow.everyone.if.no.acl.found") && !l.values.HasAuthorizer():
			n.Warnings = append(n.Warnings, l.about(key, "has no effect without authorizer.class.name: everyone may do everything"))
		case strings.HasPrefix(key, listenerPrefix) && l.protocols[strings.ToUpper(name)] == "" && !strings.EqualFold(name, HTTPListener):
			n.Warnings = append(n.Warnings, l.about(key, "no listener is named %s, so it has no effect", printable(strings.ToUpper(name))))
		}
	}
	for _, principal := range l.values.SuperUsers() {
		if !strings.Contains(principal, ":") || strings.Contains(principal, ",User:") {
			return l.errorf("super.users", "%q must be one principal, such as User:admin; semicolons part them", principal)
		}
	}
	return nil
}

// HTTPListener is the name under which the HTTP listener has TLS settings of its own.
const HTTPListener = "HTTP"

// isClientKey knows the two settings of clients that are often found in a broker's file.
func isClientKey(key string) bool { return key == "security.protocol" || key == "sasl.mechanism" }

// HasAuthorizer reports whether ACLs are in force.
func (v *Values) HasAuthorizer() bool { return v.String("authorizer.class.name") != "" }

// SuperUsers returns the principals that no ACL binds.
func (v *Values) SuperUsers() (principals []string) {
	for principal := range strings.SplitSeq(v.String("super.users"), ";") {
		if principal = strings.TrimSpace(principal); principal != "" {
			principals = append(principals, principal)
		}
	}
	return principals
}

// chooseInterBroker also serves a node that is only a controller, which dials brokers for the console.
func (l *loader) chooseInterBroker(forClients []string) error {
	const nameKey, protocolKey = "inter.broker.listener.name", "security.inter.broker.protocol"
	key, name := nameKey, strings.ToUpper(l.values.String(nameKey))
	if l.values.IsSet(protocolKey) {
		if protocol := l.values.String(protocolKey); name == "" {
			key, name = protocolKey, protocol
		} else if l.protocols[name] != protocol {
			return l.errorf(protocolKey, "is %s, which %s=%s does not use; set only one of the two", protocol, nameKey, printable(name))
		}
	}
	switch {
	case !l.node.IsBroker:
	case name == "" && slices.Contains(forClients, plaintext):
		name = plaintext
	case name == "":
		name = forClients[0]
	case !slices.Contains(forClients, name):
		return l.errorf(key, "%q must be one of the broker's listeners: %s", name, strings.Join(forClients, ", "))
	}
	if l.node.ToBrokers = (ListenerRef{name, cmp.Or(l.protocols[name], plaintext)}); l.node.IsBroker {
		l.node.InterBrokerListener = name
	}
	return nil
}

// ListenerRef names a listener, of this node or of those that it dials. Its settings are this node's under that name.
type ListenerRef struct{ Name, Protocol string }
