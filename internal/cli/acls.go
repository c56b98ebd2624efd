package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
)

func aclsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "acls",
		Short: "List, add and remove ACLs",
		Example: `  klamm acls --add --allow-principal User:billing --producer --topic orders
  klamm acls --add --allow-principal User:audit --consumer --topic eu. --group audit --resource-pattern-type prefixed
  klamm acls --list --topic eu.orders --resource-pattern-type match`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	connectionFlags(flags, client.Admin)
	controllerFlag(flags)
	jsonFlag(flags)
	resources := "cluster resource-pattern-type"
	for _, kind := range resourceKinds {
		if kind.flag != "cluster" {
			flags.StringArray(kind.flag, nil, "the `name` of a "+strings.ReplaceAll(kind.flag, "-", " ")+", or * for all; may be repeated")
			resources += " " + kind.flag
		}
	}
	flags.Bool("cluster", false, "the cluster itself")
	flags.String("resource-pattern-type", "literal", "how names are read: the `type` literal or prefixed, and to list or remove also any or match")
	flags.StringArray("principal", nil, "list only the ACLs of this `principal`; may be repeated")
	flags.StringArray("allow-principal", nil, "a `principal` to allow, such as User:alice or User:*; may be repeated")
	flags.StringArray("deny-principal", nil, "a `principal` to deny, whatever else allows; may be repeated")
	flags.StringArray("allow-host", nil, "an `address` that is allowed; else all are")
	flags.StringArray("deny-host", nil, "an `address` that is denied; else all are")
	flags.StringArray("operation", nil, "an `operation`, such as Read, Write or Describe; else All")
	flags.Bool("producer", false, "what a producer needs: Write, Describe and Create on the topics, Write and Describe on the transactional ids")
	flags.Bool("consumer", false, "what a consumer needs: Read and Describe on the topics, Read on the groups")
	flags.Bool("idempotent", false, "with --producer, also IdempotentWrite on the cluster")
	flags.Bool("force", false, "remove without asking")
	refuse(flags, "authorizer-properties", "ACLs are kept by the controllers; give a broker's address with --bootstrap-server")
	changes := resources + " allow-principal deny-principal allow-host deny-host operation producer consumer idempotent force"
	command.RunE = tool(chooseAction(flags,
		action{"list", "show ACLs", "", resources + " principal json", listACLs},
		action{"add", "add ACLs", "", changes, addACLs},
		action{"remove", "remove ACLs: with no principal, all those of the resources", "", changes, removeACLs},
	))
	return command
}

// javaPattern and javaEntry are how Kafka's tool prints an ACL's two parts.
func javaPattern(p metadata.Pattern) string {
	return fmt.Sprintf("ResourcePattern(resourceType=%s, name=%s, patternType=%s)", p.Resource, p.Name, p.Type)
}

func javaEntry(acl metadata.ACL) string {
	return fmt.Sprintf("(principal=%s, host=%s, operation=%s, permissionType=%s)", acl.Principal, acl.Host, acl.Operation, acl.Permission)
}

// byPattern returns the runs of ACLs that have one pattern.
func byPattern(acls []metadata.ACL) (runs [][]metadata.ACL) {
	for i, acl := range acls {
		if i == 0 || acl.Pattern != acls[i-1].Pattern {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], acl)
	}
	return runs
}

func listACLs(s *session) error {
	patterns, err := aclPatterns(s)
	if err != nil {
		return err
	}
	filters := []auth.Filter{admin.EveryACL}
	if len(patterns) > 0 {
		filters = patternFilters(patterns)
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	acls, err := admin.ListACLs(s.ctx, c, filters...)
	if err != nil {
		return err
	}
	principals := s.listFlag("principal")
	if len(principals) > 0 {
		acls = slices.DeleteFunc(acls, func(acl metadata.ACL) bool { return !slices.Contains(principals, acl.Principal) })
	}
	if s.wantsJSON() {
		objects := []object{}
		for _, acl := range acls {
			objects = append(objects, object{
				"resourceType": acl.Pattern.Resource.String(), "name": acl.Pattern.Name, "patternType": acl.Pattern.Type.String(),
				"principal": acl.Principal, "host": acl.Host, "operation": acl.Operation.String(), "permissionType": acl.Permission.String(),
			})
		}
		return s.printJSON(objects)
	}
	if len(principals) == 0 {
		printACLs(s, acls)
	}
	for _, principal := range principals {
		s.printf("ACLs for principal `%s`\n", principal)
		printACLs(s, slices.DeleteFunc(slices.Clone(acls), func(acl metadata.ACL) bool { return acl.Principal != principal }))
	}
	return nil
}

func printACLs(s *session, acls []metadata.ACL) {
	for _, run := range byPattern(acls) {
		s.printf("Current ACLs for resource `%s`:\n", javaPattern(run[0].Pattern))
		for _, acl := range run {
			s.printf("\t%s\n", javaEntry(acl))
		}
		s.printf("\n")
	}
}

func patternFilters(patterns []metadata.Pattern) (filters []auth.Filter) {
	for _, p := range patterns {
		filter := admin.EveryACL
		filter.ResourceType, filter.ResourcePatternType, filter.ResourceName = p.Resource, p.Type, &p.Name
		filters = append(filters, filter)
	}
	return filters
}

func addACLs(s *session) error {
	_, acls, err := statedACLs(s)
	if err != nil {
		return err
	}
	if len(acls) == 0 {
		return errors.New("--add needs --allow-principal or --deny-principal")
	}
	var filters []auth.Filter
	for _, acl := range acls {
		if err := auth.CheckACL(acl); err != nil {
			return err
		}
		filters = append(filters, admin.FilterOf(acl))
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	existing, err := admin.ListACLs(s.ctx, c, filters...)
	if err != nil {
		return err
	}
	for _, acl := range existing {
		s.printf("Acl (pattern=%s, entry=%s) already exists.\n", javaPattern(acl.Pattern), javaEntry(acl))
	}
	acls = slices.DeleteFunc(acls, func(acl metadata.ACL) bool { return slices.Contains(existing, acl) })
	if err := admin.CreateACLs(s.ctx, c, acls); err != nil {
		return err
	}
	for _, run := range byPattern(acls) {
		s.printf("Adding ACLs for resource `%s`: \n ", javaPattern(run[0].Pattern))
		for _, acl := range run {
			s.printf("\t%s\n", javaEntry(acl))
		}
		s.printf("\n")
	}
	return nil
}

func removeACLs(s *session) error {
	patterns, acls, err := statedACLs(s)
	if err != nil {
		return err
	}
	var filters []auth.Filter
	for _, acl := range acls {
		filters = append(filters, admin.FilterOf(acl))
	}
	if len(acls) == 0 {
		// Kafka's tool passes over these, and removes more than was asked for.
		if i := slices.IndexFunc(narrowingFlags, s.has); i >= 0 {
			return fmt.Errorf("--%s needs --allow-principal or --deny-principal", narrowingFlags[i])
		}
		filters = patternFilters(patterns)
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	if !s.has("force") {
		doomed, err := admin.ListACLs(s.ctx, c, filters...)
		if err != nil {
			return err
		}
		for _, acl := range doomed {
			s.noticef("%s", auth.DescribeACL(acl))
		}
		if len(doomed) > 0 {
			if err := s.confirm(fmt.Sprintf("Remove these %d ACLs?", len(doomed))); err != nil {
				return err
			}
		}
	}
	removed, err := admin.DeleteACLs(s.ctx, c, filters)
	if removed == 0 && err == nil {
		s.noticef("no ACL matches, so none was removed")
	}
	return err
}
