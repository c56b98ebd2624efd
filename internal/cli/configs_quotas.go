package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

var scramMechanisms = map[string]kadm.ScramMechanism{"SCRAM-SHA-256": kadm.ScramSha256, "SCRAM-SHA-512": kadm.ScramSha512}

// alterQuotas changes quotas, or else a user's SCRAM credentials.
func alterQuotas(s *session, c *client.Client, entities []entity, set map[string]string, remove []string) error {
	var entry kmsg.AlterClientQuotasRequestEntry
	var upserts []kadm.UpsertSCRAM
	var deletions []kadm.DeleteSCRAM
	for key, value := range set {
		if mechanism, ok := scramMechanisms[key]; ok {
			upsert, err := parseCredential(value)
			if err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			upsert.User, upsert.Mechanism = entities[0].name, mechanism
			upserts = append(upserts, upsert)
		} else if number, err := strconv.ParseFloat(value, 64); err == nil {
			entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: number})
		} else {
			return fmt.Errorf("%s is neither a quota with a number nor SCRAM-SHA-256 or SCRAM-SHA-512", key)
		}
	}
	for _, key := range remove {
		if mechanism, ok := scramMechanisms[key]; ok {
			deletions = append(deletions, kadm.DeleteSCRAM{User: entities[0].name, Mechanism: mechanism})
		} else {
			entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true})
		}
	}
	if upserts != nil || deletions != nil {
		if entry.Ops != nil || !isUserAlone(entities) || entities[0].name == "" {
			return errors.New("SCRAM credentials are changed for one named user, and not together with quotas")
		}
		return admin.AlterCredentials(s.ctx, c, deletions, upserts)
	}
	for _, e := range entities {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: e.quotaType, Name: e.nameOrNil()})
	}
	resp, err := (&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}).RequestWith(s.ctx, c)
	if err != nil {
		return err
	}
	return client.Refusal(resp.Entries[0].ErrorCode, resp.Entries[0].ErrorMessage)
}

func isUserAlone(entities []entity) bool {
	return len(entities) == 1 && entities[0].quotaType == "user"
}

func (e entity) nameOrNil() *string {
	if e.name == "" {
		return nil
	}
	return &e.name
}

var credentialForm = regexp.MustCompile(`^(?:iterations=(\d{1,9}),)?password=(.+?)(?:,iterations=(\d{1,9}))?$`)

func parseCredential(text string) (kadm.UpsertSCRAM, error) {
	parts := credentialForm.FindStringSubmatch(text)
	if parts == nil {
		return kadm.UpsertSCRAM{}, errors.New("expected [password=SECRET] or [iterations=8192,password=SECRET]")
	}
	iterations, err := strconv.Atoi(cmp.Or(parts[1], parts[3], "4096"))
	return kadm.UpsertSCRAM{Iterations: int32(iterations), Password: parts[2]}, err
}

// quotaLine is one entity's quotas or credentials.
type quotaLine struct {
	describedEntity
	heading string
}

func describeQuotas(s *session, c *client.Client, entities []entity) error {
	var req kmsg.DescribeClientQuotasRequest
	req.Strict = true
	for _, e := range entities {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: e.quotaType, Match: e.nameOrNil()}
		if e.all {
			component.MatchType = kmsg.QuotasMatchTypeAny
		} else if e.name == "" {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		}
		req.Components = append(req.Components, component)
	}
	resp, err := req.RequestWith(s.ctx, c)
	if err == nil {
		err = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return err
	}
	lines := []quotaLine{}
	for _, entry := range resp.Entries {
		lines = append(lines, describeQuota(entry))
	}
	if e := entities[0]; isUserAlone(entities) && (e.all || e.name != "") && c.Serves(kmsg.DescribeUserSCRAMCredentials) {
		credentials, err := describeCredentials(s, c, e)
		if err != nil {
			return err
		}
		lines = append(lines, credentials...)
	}
	slices.SortFunc(lines, func(a, b quotaLine) int { return cmp.Compare(a.heading, b.heading) })
	if s.wantsJSON() {
		return s.printJSON(lines)
	}
	for _, line := range lines {
		s.printf("%s are %s\n", line.heading, pairsText(line.Configs, ", "))
	}
	return nil
}

// quota prints as Java prints a double, and is a number in JSON.
type quota float64

func (q quota) String() string { return javaFloat(float64(q), 64) }

func describeQuota(entry kmsg.DescribeClientQuotasResponseEntry) quotaLine {
	line := quotaLine{describedEntity: describedEntity{map[string]string{}, object{}}}
	var names []string
	for _, t := range entityTypes {
		for _, part := range entry.Entity {
			if part.Type != t.quotaType {
				continue
			}
			line.Entity[t.plural] = orDefault(part.Name, "")
			if kind := strings.Replace(part.Type, "user", "user-principal", 1); part.Name == nil {
				names = append(names, "the default "+kind)
			} else {
				names = append(names, fmt.Sprintf("%s '%s'", kind, *part.Name))
			}
		}
	}
	for _, value := range entry.Values {
		line.Configs[value.Key] = quota(value.Value)
	}
	line.heading = "Quota configs for " + strings.Join(names, ", ")
	return line
}

func describeCredentials(s *session, c *client.Client, e entity) (lines []quotaLine, err error) {
	var names []string
	if !e.all {
		names = append(names, e.name)
	}
	users, err := kadm.NewClient(c.Client).DescribeUserSCRAMs(s.ctx, names...)
	for _, user := range users {
		if errors.Is(user.Err, kerr.ResourceNotFound) {
			continue
		}
		line := quotaLine{describedEntity{map[string]string{"users": user.User}, object{}}, fmt.Sprintf("SCRAM credential configs for user-principal '%s'", user.User)}
		for _, credential := range user.CredInfos {
			line.Configs[credential.Mechanism.String()] = fmt.Sprintf("iterations=%d", credential.Iterations)
		}
		lines, err = append(lines, line), cmp.Or(err, user.Err)
	}
	return lines, err
}
