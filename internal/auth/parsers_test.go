package auth

import (
	"crypto/subtle"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/metadata"
)

var jaasTexts = map[string]map[string]string{
	`m required;`: {},
	` m  REQUIRED username = "a b" password='c"d' plain=word;`:      {"username": "a b", "password": `c"d`, "plain": "word"},
	"m optional // a comment\n /* another */ user_a-b.c=\"x;y=z\";": {"user_a-b.c": "x;y=z"},
	`m required a="\"\\\t\101\400\q" "user_b@c"="";`:                {"a": "\"\\\tA 0q", "user_b@c": ""},
	`m required a="// kept /* too */";`:                             {"a": "// kept /* too */"},
}

var badJAASTexts = map[string]string{
	``: "must begin", `m hush;`: "must begin", `m required a="hush"`: "must end with a semicolon", `m required a="hush;`: "a quote is not closed",
	`m required a="b" hush;`: "option 2", `m required a=;`: "option 1", `m required; hush required;`: "one login module",
}

func TestJAAS(t *testing.T) {
	for text, want := range jaasTexts {
		if got, err := ParseJAAS(text); err != nil || got.Module != "m" || !maps.Equal(got.Options, want) {
			t.Errorf("%s: got %q (%v)", text, got, err)
		}
	}
	for text, want := range badJAASTexts {
		if _, err := ParseJAAS(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

// What is read can be written back and read again, and no error quotes the text.
func FuzzJAAS(f *testing.F) {
	for text := range jaasTexts {
		f.Add(text)
	}
	for text := range badJAASTexts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		jaas, err := ParseJAAS(text)
		if err != nil {
			if strings.Contains(err.Error(), "hush") {
				t.Fatal(err)
			}
			return
		}
		quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
		written := `"` + quote(jaas.Module) + `" required`
		for key, value := range jaas.Options {
			written += ` "` + quote(key) + `"="` + quote(value) + `"`
		}
		if again, err := ParseJAAS(written + ";"); err != nil || again.Module != jaas.Module || !maps.Equal(again.Options, jaas.Options) {
			t.Fatalf("%q was read as %q, and then as %q (%v)", text, jaas, again, err)
		}
	})
}

const kafkasRules = `RULE:^CN=(.*?),OU=ServiceUsers.*$/$1/, RULE:^CN=(.*?),OU=(.*?),O=(.*?)$/$1@$2_$4/L,RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*)\/x.*$/\$$1/U,DEFAULT`

func TestRules(t *testing.T) {
	rules, err := ParseRules(kafkasRules)
	if err != nil {
		t.Fatal(err)
	}
	for subject, want := range map[string]string{
		"CN=Feed,OU=ServiceUsers,O=x": "Feed", "CN=Ann,OU=Admin,O=x": "ann@admin_$4", "cn=bo/x": "$BO", "O=other": "O=other",
	} {
		if got, err := rules.User(subject); got != want {
			t.Errorf("%s is %q (%v), want %q", subject, got, err, want)
		}
	}
	for _, text := range []string{"default", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "DEFAULT DEFAULT"} {
		if _, err := ParseRules(text); err == nil {
			t.Errorf("%s was taken", text)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add(kafkasRules, "CN=a,OU=b,O=c")
	f.Add(`RULE:(?P<n>.)/${n}$/`, "x")
	f.Fuzz(func(t *testing.T, text, subject string) {
		if rules, err := ParseRules(text); err == nil {
			if _, err := append(rules, rule{}).User(subject); err != nil {
				t.Fatalf("DEFAULT did not match: %v", err)
			}
		}
	})
}

// The text is what Java's X500Principal prints.
func TestSubjectsAreSpeltAsInJava(t *testing.T) {
	part := func(value any, id ...int) pkix.RelativeDistinguishedNameSET {
		return pkix.RelativeDistinguishedNameSET{{Type: id, Value: value}}
	}
	raw, _ := asn1.Marshal(pkix.RDNSequence{
		part("org", 0, 9, 2342, 19200300, 100, 1, 25), part("A, B & \"C\"", 2, 5, 4, 10), part(" #ü=1+2 ", 2, 5, 4, 3),
		part(asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("a@b")}, 1, 2, 840, 113549, 1, 9, 1),
	})
	const want = `1.2.840.113549.1.9.1=#1603614062,CN=\ \#ü\=1\+2\ ,O=A\, B & \"C\",DC=org`
	if got, err := Subject(&x509.Certificate{RawSubject: raw}); got != want {
		t.Errorf("got %s (%v)", got, err)
	}
}

func FuzzStoresAndSubjects(f *testing.F) {
	name, _ := asn1.Marshal(pkix.Name{CommonName: "a"}.ToRDNSequence())
	for _, seed := range []string{
		string(name), "-----BEGIN CERTIFICATE----- AAAA -----END CERTIFICATE-----",
		"-----BEGIN ENCRYPTED PRIVATE KEY-----MAA=-----END ENCRYPTED PRIVATE KEY-----",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = Subject(&x509.Certificate{RawSubject: data})
		text := unfoldPEM(data)
		if text == nil {
			return // the other formats are libraries'
		}
		_, _ = trusted(text, "")
		if c, err := identity(text, "", "x"); err == nil && (c.PrivateKey == nil || len(c.Certificate) == 0) {
			t.Fatal("half an identity was taken")
		}
	})
}

func scramUser(password string) Users {
	credential, _ := SHA256.Credential(SHA256.Salted(password, []byte("salt"), MinIterations), []byte("salt"), MinIterations)
	return func(name string) metadata.User {
		if name == "ann" {
			return metadata.User{Name: name, SHA256: credential}
		}
		return metadata.User{Name: name}
	}
}

func TestASCRAMProofMustCoverTheServersNonce(t *testing.T) {
	users := scramUser("secret")
	logIn := func(nonce func(string) string, between func(*scramExchange)) error {
		x := &scramExchange{mechanism: SHA256, users: users}
		challenge, _, _ := x.Step(t.Context(), []byte("n,,n=ann,r=mine"))
		between(x)
		signed := "c=biws,r=" + nonce(strings.Split(string(challenge), ",")[0][2:])
		proof := SHA256.sign(SHA256.Salted("secret", []byte("salt"), MinIterations), "Client Key")
		subtle.XORBytes(proof, proof, SHA256.sign(SHA256.digest(proof), "n=ann,r=mine,"+string(challenge)+","+signed))
		_, _, err := x.Step(t.Context(), []byte(signed+",p="+base64.StdEncoding.EncodeToString(proof)))
		return err
	}
	same, idle := func(nonce string) string { return nonce }, func(*scramExchange) {}
	if err := errors.Join(logIn(same, idle), logIn(func(nonce string) string { return "mine" + nonce }, idle)); err != nil {
		t.Error(err)
	}
	if logIn(func(string) string { return "mine" }, idle) == nil {
		t.Error("a proof without the server's nonce was taken")
	}
	if logIn(same, func(x *scramExchange) { x.users = scramUser("changed") }) == nil {
		t.Error("a password that changed during the login was taken")
	}
}

func TestAnUnknownUserIsChallengedLikeAnyOther(t *testing.T) {
	salt := func(user string) string {
		challenge, _, err := (&scramExchange{mechanism: SHA256, users: scramUser("secret")}).Step(t.Context(), []byte("n,,n="+user+",r=x"))
		_, rest, _ := strings.Cut(string(challenge), ",")
		return fmt.Sprint(rest, err)
	}
	if first := salt("bo"); first != salt("bo") || first == salt("cy") || !strings.HasSuffix(first, ",i=4096<nil>") {
		t.Errorf("got %s, %s and %s", first, salt("bo"), salt("cy"))
	}
}

// No messages log in without a secret, and none are quoted in what is logged or answered.
func FuzzLogins(f *testing.F) {
	f.Add("\x00ann\x00hush", "")
	f.Add("n,a=ann,n=ann,r=x,tokenauth=true", "c=bixhPWFubiw=,r=x,p=hush")
	f.Add("n,,\x01auth=Bearer eyJhbGciOiJSUzI1NiJ9.e30.hush\x01\x01", "\x01")
	const unguessable = "1f0e3dad99908345f7439f8ffabdffc4"
	users, plain := scramUser(unguessable), plainUsers{"ann": {1}}
	f.Fuzz(func(t *testing.T, first, second string) {
		keys := &keySet{fetching: make(chan struct{})}
		close(keys.fetching)
		for _, x := range []Exchange{plain, &scramExchange{mechanism: SHA256, users: users}, &oauthExchange{checker: &tokenChecker{keys: keys}}} {
			_, session, err := x.Step(t.Context(), []byte(first))
			if session == nil && err == nil {
				_, session, err = x.Step(t.Context(), []byte(second))
			}
			if refusal, ok := errors.AsType[*LoginError](err); !ok || session != nil || strings.Contains(refusal.Message+err.Error(), "hush") {
				t.Fatalf("%T: %+v, %v", x, session, err)
			}
		}
	})
}
