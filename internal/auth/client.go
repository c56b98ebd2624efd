package auth

import (
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const (
	tokenURLKey     = "sasl.oauthbearer.token.endpoint.url"
	clientIDKey     = "sasl.oauthbearer.client.credentials.client.id"
	clientSecretKey = "sasl.oauthbearer.client.credentials.client.secret"
	scopeKey        = "sasl.oauthbearer.scope"
	urlEncodeKey    = "sasl.oauthbearer.header.urlencode"
	loginHandlerKey = "sasl.login.callback.handler.class"
)

// LoginKeys lists the settings that ClientMechanism reads.
var LoginKeys = []string{jaasKey, tokenURLKey, clientIDKey, clientSecretKey, scopeKey, urlEncodeKey, loginHandlerKey}

// ClientMechanism returns the client's side of one of the Mechanisms.
func ClientMechanism(name string, s Settings) (sasl.Mechanism, error) {
	switch strings.TrimPrefix(s(loginHandlerKey), oauthPackage) {
	case "", "OAuthBearerLoginCallbackHandler", "secured.OAuthBearerLoginCallbackHandler":
	default:
		return nil, badSetting(loginHandlerKey, "%s needs Java and cannot run here; built in is %sOAuthBearerLoginCallbackHandler", s(loginHandlerKey), oauthPackage)
	}
	if name == OAuthBearer {
		return tokenMechanism(s)
	}
	modules := []string{scramModule, plainModule} // Java's client takes either for both
	if name == Plain {
		modules = []string{plainModule, scramModule}
	}
	options, err := readJAAS(s, modules...)
	if err != nil {
		return nil, err
	}
	login := scram.Auth{User: options["username"], Pass: options["password"], IsToken: strings.EqualFold(options["tokenauth"], "true")}
	switch {
	case login.User == "" || login.Pass == "":
		return nil, badSetting(jaasKey, `must hold a login module with username="…" and password="…"`)
	case name == SHA256.String():
		return login.AsSha256Mechanism(), nil
	case name == SHA512.String():
		return login.AsSha512Mechanism(), nil
	}
	return plain.Auth{User: login.User, Pass: login.Pass}.AsMechanism(), nil
}
