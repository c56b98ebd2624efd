package auth

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// attributeNames holds the parts of a name that RFC 2253 has a word for.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is a set to package asn1, by the end of its name.
type attributeSET []attribute

// Subject returns a certificate's subject as Java prints it, which is what the ACLs of a Kafka cluster hold.
func Subject(certificate *x509.Certificate) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(certificate.RawSubject, &sets); err != nil {
		return "", err
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range set {
			attributes = append(attributes, a.String())
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ","), nil
}

func (a attribute) String() string {
	name, isKnown := attributeNames[a.Type.String()]
	if !isKnown {
		name = a.Type.String()
	}
	var text string
	if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err != nil || !isKnown {
		return name + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	first, end := len(text)-len(strings.TrimLeft(text, " \r")), len(strings.TrimRight(text, " \r"))
	var escaped strings.Builder
	for i, c := range text {
		switch {
		case c == 0:
			escaped.WriteString(`\00`)
			continue
		case i < first || i >= end || strings.ContainsRune(`,=+<>#;"\`, c):
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(c)
	}
	return name + "=" + escaped.String()
}

// Rules is a value of ssl.principal.mapping.rules. The first that matches a subject gives the user's name.
type Rules []rule

type rule struct {
	whole, pattern *regexp.Regexp // nil in DEFAULT
	replacement    string
	toCase         string // L, U or nothing
}

var (
	ruleSyntax      = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	replacementPart = regexp.MustCompile(`\\.|\$\{\w+\}|\$\d?`)
)

// ParseRules reads a list of DEFAULT and RULE:pattern/replacement/[LU].
func ParseRules(text string) (rules Rules, err error) {
	for strings.TrimSpace(text) != "" {
		match := ruleSyntax.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("rule %d is neither DEFAULT nor of the form RULE:pattern/replacement/[LU]", len(rules)+1)
		}
		text = text[len(match[0]):]
		var r rule
		if strings.HasPrefix(strings.TrimSpace(match[0]), "RULE") {
			if r, err = newRule(match[1], match[2], match[3]); err != nil {
				return nil, fmt.Errorf("rule %d: %w", len(rules)+1, err)
			}
		}
		rules = append(rules, r)
	}
	if rules == nil {
		return Rules{{}}, nil
	}
	return rules, nil
}

func newRule(pattern, replacement, toCase string) (r rule, err error) {
	if r.pattern, err = regexp.Compile(pattern); err != nil {
		return r, err
	}
	if r.whole, err = regexp.Compile("^(?:" + pattern + ")$"); err != nil {
		return r, err
	}
	// From Java's syntax to Go's. As in Kafka, the number of a group that the pattern lacks stands for itself.
	r.toCase, r.replacement = toCase, replacementPart.ReplaceAllStringFunc(replacement, func(part string) string {
		switch {
		case part[0] == '\\':
			return strings.ReplaceAll(part[1:], "$", "$$")
		case len(part) > 2:
			return part
		case len(part) == 2 && int(part[1]-'0') <= r.pattern.NumSubexp():
			return "${" + part[1:] + "}"
		}
		return "$" + part
	})
	return r, nil
}

// User returns the name of the user whose certificate has a subject.
func (rules Rules) User(subject string) (string, error) {
	for _, r := range rules {
		if r.pattern == nil {
			return subject, nil
		}
		if !r.whole.MatchString(subject) {
			continue
		}
		name := r.pattern.ReplaceAllString(subject, r.replacement)
		switch r.toCase {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return name, nil
	}
	return "", errors.New("none of ssl.principal.mapping.rules matches the subject " + subject)
}
