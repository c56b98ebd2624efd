package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
)

// resourceKind is a type of resource, with the operations that it has and those that each role needs on it.
type resourceKind struct {
	flag                           string
	resource                       kmsg.ACLResourceType
	operations, producer, consumer string
}

var resourceKinds = []resourceKind{
	{"topic", kmsg.ACLResourceTypeTopic, "Read Write Create Delete Alter Describe DescribeConfigs AlterConfigs All", "Write Describe Create", "Read Describe"},
	{"group", kmsg.ACLResourceTypeGroup, "Read Delete Describe DescribeConfigs AlterConfigs All", "", "Read"},
	{"cluster", kmsg.ACLResourceTypeCluster, "Create Alter Describe ClusterAction DescribeConfigs AlterConfigs IdempotentWrite All", "", ""},
	{"transactional-id", kmsg.ACLResourceTypeTransactionalId, "Write Describe TwoPhaseCommit All", "Write Describe", ""},
	{"delegation-token", kmsg.ACLResourceTypeDelegationToken, "Describe All", "", ""},
	{"user-principal", kmsg.ACLResourceTypeUser, "CreateTokens DescribeTokens All", "", ""},
}

// narrowingFlags say which ACLs of a principal are meant.
var narrowingFlags = []string{"operation", "producer", "consumer"}

// aclPatterns returns the resources that the flags name.
func aclPatterns(s *session) (patterns []metadata.Pattern, err error) {
	patternType, err := kmsg.ParseACLResourcePatternType(s.stringFlag("resource-pattern-type"))
	if err != nil {
		return nil, fmt.Errorf("--resource-pattern-type %q is not literal, prefixed, any or match", s.stringFlag("resource-pattern-type"))
	}
	for _, kind := range resourceKinds {
		for _, name := range s.listFlag(kind.flag) {
			patterns = append(patterns, metadata.Pattern{Resource: kind.resource, Type: patternType, Name: name})
		}
	}
	if s.has("cluster") || s.has("idempotent") {
		patterns = append(patterns, metadata.Pattern{Resource: kmsg.ACLResourceTypeCluster, Type: kmsg.ACLResourcePatternTypeLiteral, Name: auth.ClusterName})
	}
	return patterns, nil
}

// statedACLs returns the resources that the flags name, and the ACLs on them, in order.
func statedACLs(s *session) (patterns []metadata.Pattern, acls []metadata.ACL, err error) {
	if patterns, err = aclPatterns(s); err != nil {
		return nil, nil, err
	}
	if err := checkACLFlags(s, patterns); err != nil {
		return nil, nil, err
	}
	for _, pattern := range patterns {
		operations, err := statedOperations(s, pattern.Resource)
		if err != nil {
			return nil, nil, err
		}
		for _, permission := range []kmsg.ACLPermissionType{kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny} {
			word := strings.ToLower(permission.String())
			hosts := s.listFlag(word + "-host")
			if len(hosts) == 0 {
				hosts = []string{metadata.Wildcard}
			}
			for _, principal := range s.listFlag(word + "-principal") {
				for _, host := range hosts {
					for _, operation := range operations {
						acls = append(acls, metadata.ACL{Pattern: pattern, Principal: principal, Host: host, Operation: operation, Permission: permission})
					}
				}
			}
		}
	}
	return patterns, admin.SortACLs(acls), nil
}

func checkACLFlags(s *session, patterns []metadata.Pattern) error {
	hasRole := s.has("producer") || s.has("consumer")
	for _, flag := range []string{"operation", "deny-principal", "deny-host"} {
		if hasRole && s.has(flag) {
			return fmt.Errorf("--%s does not go with --producer or --consumer", flag)
		}
	}
	for _, pair := range [][2]string{
		{"producer", "topic"}, {"consumer", "topic"}, {"consumer", "group"}, {"idempotent", "producer"}, {"allow-host", "allow-principal"}, {"deny-host", "deny-principal"},
	} {
		if s.has(pair[0]) && !s.has(pair[1]) {
			return fmt.Errorf("--%s needs --%s", pair[0], pair[1])
		}
	}
	if len(patterns) == 0 {
		return errors.New("give a resource: --topic, --group, --transactional-id or --cluster")
	}
	return nil
}

// statedOperations returns the operations that the flags ask for on one type of resource.
func statedOperations(s *session, resource kmsg.ACLResourceType) (operations []kmsg.ACLOperation, err error) {
	kind := resourceKinds[slices.IndexFunc(resourceKinds, func(k resourceKind) bool { return k.resource == resource })]
	names := s.listFlag("operation")
	if s.has("producer") {
		names = strings.Fields(kind.producer)
	}
	if s.has("consumer") {
		names = append(names, strings.Fields(kind.consumer)...)
	}
	switch {
	case s.has("idempotent") && resource == kmsg.ACLResourceTypeCluster:
		names = []string{"IdempotentWrite"}
	case !slices.ContainsFunc(narrowingFlags, s.has):
		names = []string{"All"}
	case len(names) == 0:
		return nil, fmt.Errorf("--%s is no part of that role; give its ACLs with --operation in a command of their own", kind.flag)
	}
	for _, name := range names {
		operation, err := kmsg.ParseACLOperation(name)
		isIt := func(known string) bool { parsed, _ := kmsg.ParseACLOperation(known); return parsed == operation }
		if err != nil || !slices.ContainsFunc(strings.Fields(kind.operations), isIt) {
			return nil, fmt.Errorf("--operation %q is not among those of --%s: %s", name, kind.flag, strings.ReplaceAll(kind.operations, " ", ", "))
		}
		operations = append(operations, operation)
	}
	return operations, nil
}
