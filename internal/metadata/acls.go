package metadata

import (
	"cmp"
	"iter"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Wildcard is the literal name that stands for every resource of a type, and the host that stands for every host.
const Wildcard = "*"

// Pattern names the resources that an ACL is about.
type Pattern struct {
	Resource kmsg.ACLResourceType        `cbor:"1,keyasint"`
	Type     kmsg.ACLResourcePatternType `cbor:"2,keyasint"` // literal or prefixed
	Name     string                      `cbor:"3,keyasint"`
}

// ACL allows or denies one operation. It is its own identity: the same one is never held twice.
type ACL struct {
	Pattern    Pattern                `cbor:"1,keyasint"`
	Principal  string                 `cbor:"2,keyasint"`
	Host       string                 `cbor:"3,keyasint"`
	Operation  kmsg.ACLOperation      `cbor:"4,keyasint"`
	Permission kmsg.ACLPermissionType `cbor:"5,keyasint"`
}

// CompareACLs orders ACLs by pattern, and then by principal.
func CompareACLs(a, b ACL) int {
	switch {
	case a.Pattern.Resource != b.Pattern.Resource:
		return cmp.Compare(a.Pattern.Resource, b.Pattern.Resource)
	case a.Pattern.Type != b.Pattern.Type:
		return cmp.Compare(a.Pattern.Type, b.Pattern.Type)
	case a.Pattern.Name != b.Pattern.Name:
		return strings.Compare(a.Pattern.Name, b.Pattern.Name)
	}
	return cmp.Or(strings.Compare(a.Principal, b.Principal), strings.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

func aclLess(a, b ACL) bool { return CompareACLs(a, b) < 0 }

// ACLs yields the ACLs in order of their patterns.
func (m *Image) ACLs() iter.Seq[ACL] { return m.acls.from(ACL{}) }

// HasACL reports whether the image holds that very ACL.
func (m *Image) HasACL(acl ACL) bool {
	_, ok := m.acls.get(acl)
	return ok
}

// ACLsFrom yields, by pattern and then by principal, the ACLs that are not before those of the ones given.
func (m *Image) ACLsFrom(pattern Pattern, principal string) iter.Seq[ACL] {
	return m.acls.from(ACL{Pattern: pattern, Principal: principal})
}

// HasPattern reports whether some ACL has that very pattern.
func (m *Image) HasPattern(pattern Pattern) bool {
	for acl := range m.ACLsFrom(pattern, "") {
		return acl.Pattern == pattern
	}
	return false
}

// LongestPrefix returns the longest prefixed pattern in any ACL that covers a resource.
func (m *Image) LongestPrefix(resource kmsg.ACLResourceType, name string) (Pattern, bool) {
	for name != "" {
		pattern := Pattern{resource, kmsg.ACLResourcePatternTypePrefixed, name}
		if m.HasPattern(pattern) {
			return pattern, true
		}
		before, ok := m.acls.floor(ACL{Pattern: pattern})
		if !ok || before.Pattern.Resource != resource || before.Pattern.Type != pattern.Type {
			break
		}
		if strings.HasPrefix(name, before.Pattern.Name) {
			return before.Pattern, true
		}
		// A longer prefix than the two share would sort between them.
		shared := 0
		for name[shared] == before.Pattern.Name[shared] {
			shared++
		}
		name = name[:shared]
	}
	return Pattern{}, false
}
