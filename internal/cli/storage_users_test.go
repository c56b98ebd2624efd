package cli

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/auth"
)

func TestFirstUsersAreReadAsKafkaReadsThem(t *testing.T) {
	salted := base64.StdEncoding.EncodeToString(auth.SHA256.Salted("a,b]", []byte("salt"), 8192))
	users, err := parseFirstUsers([]string{
		`SCRAM-SHA-256=[name=ann,iterations=8192,salt="c2FsdA==",password="a,b]"]`, `SCRAM-SHA-512=[name=ann,password=x=y]`,
		`SCRAM-SHA-256=[name=bo,iterations=8192,salt=c2FsdA==,saltedpassword="` + salted + `"]`,
	})
	if err != nil || len(users) != 2 || users[0].SHA512 == nil || !bytes.Equal(users[0].SHA256.StoredKey, users[1].SHA256.StoredKey) {
		t.Errorf("got %+v (%v)", users, err)
	}
}

func FuzzFirstUsers(f *testing.F) {
	for _, fields := range []string{"name=a", "name=a,password=hush,hush", "name=a,password=hush,iterations=1", "name=a,saltedpassword=hush", "name=a,password=hush"} {
		f.Add("SCRAM-SHA-256=[" + fields + "]")
	}
	f.Fuzz(func(t *testing.T, argument string) {
		if users, err := parseFirstUsers([]string{argument}); err != nil && strings.Contains(err.Error(), "hush") || err == nil && !users[0].Exists() {
			t.Fatalf("got %+v (%v)", users, err)
		}
	})
}
