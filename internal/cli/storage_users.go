package cli

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
)

var (
	scramArgument = regexp.MustCompile(`(?s)^\s*(SCRAM-SHA-\d+)=\[(.*)\]\s*$`)
	scramField    = regexp.MustCompile(`(?s)^\s*(name|password|iterations|salt|saltedpassword)=(?:"([^"]*)"|([^,]*))(?:,|$)`)
)

// parseFirstUsers reads the values of --add-scram. An error never quotes one, since it holds a password.
func parseFirstUsers(arguments []string) (users []metadata.User, err error) {
	for i, argument := range arguments {
		name, mechanism, credential, err := parseFirstUser(argument)
		if err != nil {
			return nil, fmt.Errorf("--add-scram number %d: %w", i+1, err)
		}
		at := slices.IndexFunc(users, func(u metadata.User) bool { return u.Name == name })
		if at < 0 {
			at, users = len(users), append(users, metadata.User{Name: name})
		}
		users[at] = mechanism.With(users[at], credential)
	}
	return users, nil
}

func parseFirstUser(argument string) (name string, mechanism auth.SCRAM, credential *metadata.Credential, err error) {
	errForm := errors.New(`expected SCRAM-SHA-256=[name=NAME,password=SECRET] or SCRAM-SHA-512=[…], with quotes around a value that has a comma`)
	parts := scramArgument.FindStringSubmatch(argument)
	if parts == nil {
		return "", 0, nil, errForm
	}
	mechanism, isKnown := auth.SCRAMNamed(parts[1])
	fields := map[string]string{}
	for rest := parts[2]; strings.TrimSpace(rest) != ""; {
		field := scramField.FindStringSubmatch(rest)
		if field == nil {
			return "", 0, nil, errForm
		}
		fields[field[1]], rest = field[2]+field[3], rest[len(field[0]):]
	}
	if !isKnown || fields["name"] == "" || (fields["password"] == "") == (fields["saltedpassword"] == "") {
		return "", 0, nil, errForm
	}
	iterations, err := strconv.ParseInt(cmp.Or(fields["iterations"], strconv.Itoa(auth.MinIterations)), 10, 32)
	if err != nil || iterations < auth.MinIterations || iterations > auth.MaxIterations {
		return "", 0, nil, fmt.Errorf("iterations must be from %d to %d", auth.MinIterations, auth.MaxIterations)
	}
	salt, saltErr := base64.StdEncoding.DecodeString(fields["salt"])
	salted, saltedErr := base64.StdEncoding.DecodeString(fields["saltedpassword"])
	if saltErr != nil || saltedErr != nil {
		return "", 0, nil, errors.New("salt and saltedpassword must be in base64")
	}
	if len(salted) == 0 {
		if len(salt) == 0 {
			salt = auth.NewSalt()
		}
		salted = mechanism.Salted(fields["password"], salt, int32(iterations))
	}
	credential, err = mechanism.Credential(salted, salt, int32(iterations))
	return fields["name"], mechanism, credential, err
}
