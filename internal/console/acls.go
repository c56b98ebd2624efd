package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
)

type aclsPage struct {
	ACLs list[metadata.ACL]
	// IsOff says that the cluster has no authorizer.
	IsOff bool
	// Choices are those of the form, by its fields.
	Choices map[string][]string
}

var aclChoices = map[string][]string{
	"permission": {"Allow", "Deny"},
	"operation":  strings.Fields("Read Write Describe Create Delete Alter DescribeConfigs AlterConfigs IdempotentWrite ClusterAction All"),
	"resource":   {"Topic", "Group", "TransactionalId", "Cluster"},
	"pattern":    {"Literal", "Prefixed"},
}

func showACLs(v *visit) (any, error) {
	acls, err := admin.ListACLs(v.ctx, v.client, admin.EveryACL)
	if errors.Is(err, kerr.SecurityDisabled) {
		return &aclsPage{IsOff: true}, nil
	}
	return &aclsPage{Choices: aclChoices, ACLs: paginate(v, "page", search(v, acls, func(acl metadata.ACL) string {
		return fmt.Sprintln(acl.Principal, acl.Permission, acl.Operation, acl.Pattern.Resource, acl.Pattern.Name, acl.Host)
	}))}, err
}

// readACL takes its texts through field, which may trim them.
func readACL(field func(string) string) (acl metadata.ACL, err error) {
	acl = metadata.ACL{Principal: field("principal"), Host: field("host"), Pattern: metadata.Pattern{Name: field("name")}}
	var errs [4]error
	acl.Permission, errs[0] = kmsg.ParseACLPermissionType(field("permission"))
	acl.Operation, errs[1] = kmsg.ParseACLOperation(field("operation"))
	acl.Pattern.Resource, errs[2] = kmsg.ParseACLResourceType(field("resource"))
	acl.Pattern.Type, errs[3] = kmsg.ParseACLResourcePatternType(field("pattern"))
	// Any and Match would make a filter of it, and a removal would take more than one ACL.
	isFilter := acl.Permission == kmsg.ACLPermissionTypeAny || acl.Operation == kmsg.ACLOperationAny || acl.Pattern.Resource == kmsg.ACLResourceTypeAny ||
		acl.Pattern.Type == kmsg.ACLResourcePatternTypeAny || acl.Pattern.Type == kmsg.ACLResourcePatternTypeMatch
	if errors.Join(errs[:]...) != nil || isFilter {
		return acl, invalidf("An ACL needs one permission, operation, type of resource and kind of pattern.")
	}
	return acl, nil
}

func addACL(v *visit) (string, error) {
	acl, err := readACL(v.Field)
	if err != nil {
		return "", err
	}
	if acl.Host = cmp.Or(acl.Host, "*"); !strings.Contains(acl.Principal, ":") {
		acl.Principal = auth.Principal(acl.Principal)
	}
	if acl.Pattern.Resource == kmsg.ACLResourceTypeCluster {
		acl.Pattern.Name = cmp.Or(acl.Pattern.Name, auth.ClusterName)
	}
	return done(v.Self(), "acl-added"), admin.CreateACLs(v.ctx, v.client, []metadata.ACL{acl})
}

func removeACL(v *visit) (string, error) {
	acl, err := readACL(func(name string) string { return v.Raw("acl-" + name) })
	if err != nil {
		return "", err
	}
	removed, err := admin.DeleteACLs(v.ctx, v.client, []auth.Filter{admin.FilterOf(acl)})
	if err == nil && removed == 0 {
		err = refusef(http.StatusNotFound, "That ACL is gone already.")
	}
	return done(v.Self(), "acl-removed"), err
}
