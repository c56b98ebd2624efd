package auth

import (
	"fmt"
	"iter"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// maxACLTextBytes is the longest string that every version of a reply can carry.
const maxACLTextBytes = 32767

// Filter selects ACLs. A nil text, and the value "any" of a kind, select all.
type Filter = kmsg.DeleteACLsRequestFilter

// Select yields the ACLs of an image that a filter selects.
func Select(image *metadata.Image, filter Filter) iter.Seq[metadata.ACL] {
	isText := func(wanted *string, text string) bool { return wanted == nil || *wanted == text }
	return func(yield func(metadata.ACL) bool) {
		for acl := range image.ACLs() {
			if selectsPattern(filter, acl.Pattern) && isText(filter.Principal, acl.Principal) && isText(filter.Host, acl.Host) &&
				(filter.Operation == kmsg.ACLOperationAny || filter.Operation == acl.Operation) &&
				(filter.PermissionType == kmsg.ACLPermissionTypeAny || filter.PermissionType == acl.Permission) && !yield(acl) {
				return
			}
		}
	}
}

func selectsPattern(filter Filter, p metadata.Pattern) bool {
	switch kind := filter.ResourcePatternType; {
	case filter.ResourceType != kmsg.ACLResourceTypeAny && filter.ResourceType != p.Resource:
		return false
	case kind != kmsg.ACLResourcePatternTypeMatch:
		return (kind == kmsg.ACLResourcePatternTypeAny || kind == p.Type) && (filter.ResourceName == nil || *filter.ResourceName == p.Name)
	case filter.ResourceName == nil:
		return true
	case p.Type == kmsg.ACLResourcePatternTypePrefixed:
		return strings.HasPrefix(*filter.ResourceName, p.Name)
	}
	return p.Name == *filter.ResourceName || p.Name == metadata.Wildcard
}

// CheckFilter refuses a filter with a kind that is not known.
func CheckFilter(f Filter) error {
	const unknown = "UNKNOWN"
	for _, kind := range []fmt.Stringer{f.ResourceType, f.ResourcePatternType, f.Operation, f.PermissionType} {
		if kind.String() == unknown {
			return protocol.Errorf(kerr.InvalidRequest, "The resource type, the pattern type, the operation or the permission is unknown.")
		}
	}
	return nil
}

// CheckACL says why an ACL cannot be stored, or returns nil.
func CheckACL(acl metadata.ACL) error {
	invalid := func(format string, args ...any) error { return protocol.Errorf(kerr.InvalidRequest, format, args...) }
	p := acl.Pattern
	if err := CheckFilter(Filter{ResourceType: p.Resource, ResourcePatternType: p.Type, Operation: acl.Operation, PermissionType: acl.Permission}); err != nil {
		return err
	}
	switch {
	case p.Resource == kmsg.ACLResourceTypeAny, acl.Operation == kmsg.ACLOperationAny, acl.Permission == kmsg.ACLPermissionTypeAny:
		return invalid("Only a filter can have ANY for its resource type, operation or permission.")
	case p.Type != kmsg.ACLResourcePatternTypeLiteral && p.Type != kmsg.ACLResourcePatternTypePrefixed:
		return invalid("An ACL's pattern type must be LITERAL or PREFIXED, not %s.", p.Type)
	case max(len(p.Name), len(acl.Principal), len(acl.Host)) > maxACLTextBytes:
		return invalid("The resource's name, the principal or the host is longer than %d bytes.", maxACLTextBytes)
	case p.Name == "":
		return invalid("The resource's name is empty.")
	case p.Resource == kmsg.ACLResourceTypeCluster && p.Name != ClusterName:
		return invalid("The cluster's name as a resource is %s.", ClusterName)
	case !strings.Contains(acl.Principal, ":"):
		return invalid("The principal %q must have a type, as in User:alice.", acl.Principal)
	case acl.Host == "":
		return invalid("The host is empty; * stands for every host.")
	}
	if _, err := netip.ParsePrefix(acl.Host); err != nil && strings.Contains(acl.Host, "/") {
		return invalid("The host %q is not a network, such as 10.0.0.0/8.", acl.Host)
	}
	return nil
}

// DescribeACL returns an ACL in one line, for the log.
func DescribeACL(acl metadata.ACL) string {
	return fmt.Sprintf("%s %s from %s to %s %s %s %s", acl.Permission, acl.Principal, acl.Host, acl.Operation, acl.Pattern.Type, acl.Pattern.Resource, acl.Pattern.Name)
}

// Created returns the ACL that a request asks for.
func Created(c kmsg.CreateACLsRequestCreation) metadata.ACL {
	return metadata.ACL{
		Pattern:   metadata.Pattern{Resource: c.ResourceType, Type: c.ResourcePatternType, Name: c.ResourceName},
		Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
	}
}
