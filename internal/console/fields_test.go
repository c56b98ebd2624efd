package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/metadata"
)

func (f shownField) text() (text string) {
	for _, p := range f.Parts {
		text += p.Text
	}
	return text
}

func TestPresent(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for _, c := range []struct {
		stored     string
		sizeBytes  int
		kind, text string
	}{
		{`{"b":1e400,"a":"\"<:"}`, 0, "JSON", "{\n  \"b\": 1e400,\n  \"a\": \"\\\"<:\"\n}"},
		{deep, 0, "JSON", deep},
		{`{"open":`, 0, "text", `{"open":`},
		{"42", 0, "text", "42"},
		{"caf\xc3", 100, "text", "caf"},
		{"caf\xc3", 0, "binary", "00000000  63 61 66 c3"},
		{"\x00\x00\x00\x01", 0, "binary", "00000000  00 00 00 01"},
	} {
		got := present(admin.Field{Bytes: []byte(c.stored), SizeBytes: max(c.sizeBytes, len(c.stored))})
		if got.Kind != c.kind || !strings.HasPrefix(got.text(), c.text) {
			t.Errorf("%.40q: got %s %.80q", c.stored, got.Kind, got.text())
		}
	}
}

func FuzzPresentKeepsEveryToken(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-2.5E+3,true,null,"x\\"],"é":{}}`, ` [ "\u0000" ] `, "plain", "\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		field := admin.Field{Bytes: stored, SizeBytes: len(stored)}
		shown := present(field)
		if !utf8.ValidString(shown.text() + preview(field)) {
			t.Fatal("the text is not UTF-8")
		}
		var before, after bytes.Buffer
		if shown.Kind == "JSON" && (json.Compact(&before, bytes.TrimSpace(stored)) != nil || json.Compact(&after, []byte(shown.text())) != nil || before.String() != after.String()) {
			t.Fatalf("shown as %q", shown.text())
		}
	})
}

func TestSessionsExpireAndAreBounded(t *testing.T) {
	user := func(name string) metadata.User { return metadata.User{Name: name} }
	s, now := &sessions{current: user, byToken: map[string]session{}}, time.Now()
	var tokens []string
	for i := range maxSessions + 1 {
		tokens = append(tokens, s.begin(user(fmt.Sprint(i)), now.Add(time.Duration(i))))
	}
	if _, ok := s.user(tokens[0], now); ok {
		t.Error("the oldest session is left")
	}
	if name, _ := s.user(tokens[1], now.Add(sessionLifetime)); name != "1" {
		t.Errorf("the second session is %q's", name)
	}
	if _, ok := s.user(tokens[1], now.Add(sessionLifetime+time.Second)); ok {
		t.Error("a session has outlived its time")
	}
}
