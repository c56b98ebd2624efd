package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const jaasKey = "sasl.jaas.config"

// The login modules of Kafka's that are built in.
const (
	plainModule = "org.apache.kafka.common.security.plain.PlainLoginModule"
	scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule"
	oauthModule = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
)

// JAAS is a value of sasl.jaas.config: one login module and its options.
type JAAS struct {
	Module  string
	Options map[string]string
}

// jaasToken is a word, the content of quotes, or one of the marks = and ;.
type jaasToken struct {
	text   string
	isMark bool
}

// ParseJAAS reads `module flag key="value" …;`. An error counts options, since any part of the text may be a secret.
func ParseJAAS(text string) (JAAS, error) {
	tokens, err := splitJAAS(text)
	if err != nil {
		return JAAS{}, err
	}
	end, equals := jaasToken{";", true}, jaasToken{"=", true}
	if len(tokens) < 2 || tokens[0].isMark || !slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, strings.ToLower(tokens[1].text)) {
		return JAAS{}, errors.New(`must begin with a login module and the word required`)
	}
	jaas := JAAS{Module: tokens[0].text, Options: map[string]string{}}
	tokens = tokens[2:]
	for n := 1; len(tokens) > 0 && tokens[0] != end; n++ {
		if len(tokens) < 3 || tokens[0].isMark || tokens[1] != equals || tokens[2].isMark {
			return JAAS{}, fmt.Errorf(`option %d is not of the form key="value"`, n)
		}
		jaas.Options[tokens[0].text], tokens = tokens[2].text, tokens[3:]
	}
	switch len(tokens) {
	case 0:
		return JAAS{}, errors.New(`must end with a semicolon; if it goes on in the next line, end this one with \`)
	case 1:
		return jaas, nil
	}
	return JAAS{}, errors.New("must hold one login module, and nothing after its semicolon")
}

func splitJAAS(text string) (tokens []jaasToken, err error) {
	for {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
		var token jaasToken
		switch {
		case text == "":
			return tokens, nil
		case strings.HasPrefix(text, "//"):
			_, text, _ = strings.Cut(text, "\n")
			continue
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text[2:], "*/")
			continue
		case text[0] == '=' || text[0] == ';':
			token, text = jaasToken{text[:1], true}, text[1:]
		case text[0] == '"' || text[0] == '\'':
			if token.text, text, err = cutQuoted(text); err != nil {
				return nil, err
			}
		default:
			length := strings.IndexFunc(text+" ", func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(`=;"'`, c) })
			token.text, text = text[:length], text[length:]
		}
		tokens = append(tokens, token)
	}
}

// cutQuoted reads the quoted text that text begins with, and the escapes in it that Java's tokenizer knows.
func cutQuoted(text string) (content, rest string, err error) {
	const escapes, meanings = "abfnrtv", "\a\b\f\n\r\t\v"
	isOctal := func(i int) bool { return i < len(text) && text[i] >= '0' && text[i] <= '7' }
	var b strings.Builder
	for i := 1; i < len(text); i++ {
		switch c := text[i]; {
		case c == text[0]:
			return b.String(), text[i+1:], nil
		case c != '\\' || i+1 == len(text):
			b.WriteByte(c)
		case isOctal(i + 1):
			var code rune
			for digits := 0; digits < 3 && isOctal(i+1) && code < 0o40; digits++ {
				i++
				code = code<<3 | rune(text[i]-'0')
			}
			b.WriteRune(code)
		default:
			i++
			if at := strings.IndexByte(escapes, text[i]); at >= 0 {
				b.WriteByte(meanings[at])
			} else {
				b.WriteByte(text[i])
			}
		}
	}
	return "", "", errors.New("a quote is not closed")
}

// readJAAS returns the options of the settings' login module, which must be one of those given. With no
// sasl.jaas.config there are none.
func readJAAS(s Settings, modules ...string) (map[string]string, error) {
	if s(jaasKey) == "" {
		return nil, nil
	}
	jaas, err := ParseJAAS(s(jaasKey))
	if err != nil {
		return nil, &SettingError{jaasKey, err}
	}
	if !slices.Contains(modules, jaas.Module) {
		return nil, badSetting(jaasKey, "the login module must be %s; no other Java class can run here", modules[0])
	}
	return jaas.Options, nil
}

func withPrefix(options map[string]string, prefix string) map[string]string {
	found := map[string]string{}
	for key, value := range options {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			found[name] = value
		}
	}
	return found
}
