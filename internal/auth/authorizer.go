package auth

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	// ClusterName is the name of the one resource of the type cluster.
	ClusterName = "kafka-cluster"
	// anyUser is the principal in an ACL that stands for every user.
	anyUser = userPrefix + metadata.Wildcard
)

// Action is an operation on a resource.
type Action struct {
	Operation kmsg.ACLOperation
	Resource  kmsg.ACLResourceType
	Name      string
}

// Authorizer judges actions by the ACLs of an image, as Kafka's standard authorizer does.
type Authorizer struct {
	SuperUsers []string
	// AllowsUnlisted opens to everyone the resources that no ACL covers.
	AllowsUnlisted bool
}

// IsSuper reports whether the caller may do everything, whatever the ACLs say.
func (a *Authorizer) IsSuper(caller Caller) bool {
	return caller.Principal == Self || slices.Contains(a.SuperUsers, caller.Principal)
}

// Allows judges one action. It allocates nothing.
func (a *Authorizer) Allows(image *metadata.Image, caller Caller, action Action) bool {
	if a.IsSuper(caller) {
		return true
	}
	v := verdict{image: image, caller: caller, operation: action.Operation}
	v.weigh(metadata.Pattern{Resource: action.Resource, Type: kmsg.ACLResourcePatternTypeLiteral, Name: action.Name})
	v.weigh(metadata.Pattern{Resource: action.Resource, Type: kmsg.ACLResourcePatternTypeLiteral, Name: metadata.Wildcard})
	for prefix, ok := image.LongestPrefix(action.Resource, action.Name); ok; prefix, ok = image.LongestPrefix(action.Resource, prefix.Name[:len(prefix.Name)-1]) {
		v.weigh(prefix)
	}
	return !v.isDenied && (v.isAllowed || !v.isCovered && a.AllowsUnlisted)
}

// verdict gathers what the ACLs that cover a resource say of one caller and operation.
type verdict struct {
	image     *metadata.Image
	caller    Caller
	operation kmsg.ACLOperation

	isCovered, isAllowed, isDenied bool
}

func (v *verdict) weigh(pattern metadata.Pattern) {
	if !v.image.HasPattern(pattern) {
		return
	}
	v.isCovered = true
	for _, principal := range [...]string{v.caller.Principal, anyUser} {
		for acl := range v.image.ACLsFrom(pattern, principal) {
			if acl.Pattern != pattern || acl.Principal != principal {
				break
			}
			if concerns(acl, v.operation) && coversHost(acl.Host, v.caller.Host) {
				v.isAllowed = v.isAllowed || acl.Permission == kmsg.ACLPermissionTypeAllow
				v.isDenied = v.isDenied || acl.Permission == kmsg.ACLPermissionTypeDeny
			}
		}
	}
}

// concerns reports whether an ACL speaks of an operation. To allow a change is to allow a look; to deny it is not
// to deny one.
func concerns(acl metadata.ACL, operation kmsg.ACLOperation) bool {
	switch acl.Operation {
	case operation, kmsg.ACLOperationAll:
		return true
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return operation == kmsg.ACLOperationDescribe && acl.Permission == kmsg.ACLPermissionTypeAllow
	case kmsg.ACLOperationAlterConfigs:
		return operation == kmsg.ACLOperationDescribeConfigs && acl.Permission == kmsg.ACLPermissionTypeAllow
	}
	return false
}

// coversHost compares addresses by value, since IPv6 has many spellings of one.
func coversHost(stated, host string) bool {
	if stated == metadata.Wildcard || stated == host {
		return true
	}
	if !strings.ContainsAny(stated, ":/") {
		return false
	}
	address, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	if address = address.WithZone(""); strings.Contains(stated, "/") {
		network, err := netip.ParsePrefix(stated)
		return err == nil && network.Contains(address)
	}
	other, err := netip.ParseAddr(stated)
	return err == nil && other.WithZone("").Unmap() == address
}

// AllowsSome reports whether the operation is allowed on some resource of a type, whether or not one exists.
func (a *Authorizer) AllowsSome(image *metadata.Image, caller Caller, operation kmsg.ACLOperation, resource kmsg.ACLResourceType) bool {
	// No topic has a NUL in its name, so only the wildcard and prefixes cover these.
	const fresh = "\x00"
	if a.Allows(image, caller, Action{operation, resource, fresh}) {
		return true
	}
	for acl := range image.ACLsFrom(metadata.Pattern{Resource: resource}, "") {
		if acl.Pattern.Resource != resource {
			break
		}
		if acl.Principal != caller.Principal && acl.Principal != anyUser {
			continue
		}
		name := acl.Pattern.Name
		if acl.Pattern.Type == kmsg.ACLResourcePatternTypePrefixed {
			name += fresh
		}
		if a.Allows(image, caller, Action{operation, resource, name}) {
			return true
		}
	}
	return false
}
