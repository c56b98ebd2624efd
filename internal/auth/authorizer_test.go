package auth

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	allow, deny       = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	topic, read       = kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead
)

// TestMain fixes the seed. To explore, run with -rapid.seed=0.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func imageOf(acls []metadata.ACL) *metadata.Image {
	var records []metadata.Record
	for _, acl := range acls {
		records = append(records, metadata.Record{ACL: &acl})
	}
	image, _ := metadata.Empty().Apply(1, records)
	return image
}

// byTheBook is the rules, with no index.
func byTheBook(acls []metadata.ACL, allowsUnlisted bool, caller Caller, action Action) bool {
	implied := map[kmsg.ACLOperation][]kmsg.ACLOperation{
		kmsg.ACLOperationDescribe:        {read, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter},
		kmsg.ACLOperationDescribeConfigs: {kmsg.ACLOperationAlterConfigs},
	}
	isCovered, isAllowed := false, false
	for _, acl := range acls {
		p := acl.Pattern
		if p.Resource != action.Resource || p.Type == literal && p.Name != "*" && p.Name != action.Name || p.Type == prefixed && !strings.HasPrefix(action.Name, p.Name) {
			continue
		}
		isCovered = true
		if acl.Principal != caller.Principal && acl.Principal != "User:*" || acl.Host != caller.Host && acl.Host != "*" {
			continue
		}
		isExact := acl.Operation == action.Operation || acl.Operation == kmsg.ACLOperationAll
		if isExact && acl.Permission == deny {
			return false
		}
		isAllowed = isAllowed || acl.Permission == allow && (isExact || slices.Contains(implied[action.Operation], acl.Operation))
	}
	return isAllowed || !isCovered && allowsUnlisted
}

func TestTheIndexDecidesAsTheRulesDo(t *testing.T) {
	names := rapid.StringMatching(`[ab*]{1,4}`)
	resources := rapid.SampledFrom([]kmsg.ACLResourceType{topic, kmsg.ACLResourceTypeGroup})
	operations := rapid.Map(rapid.Int8Range(2, 11), func(n int8) kmsg.ACLOperation { return kmsg.ACLOperation(n) })
	acl := rapid.Custom(func(t *rapid.T) metadata.ACL {
		return metadata.ACL{
			Pattern:   metadata.Pattern{Resource: resources.Draw(t, ""), Type: rapid.SampledFrom([]kmsg.ACLResourcePatternType{prefixed, literal}).Draw(t, ""), Name: names.Draw(t, "")},
			Principal: rapid.SampledFrom([]string{"User:a", "User:*", "User:ab"}).Draw(t, ""), Host: rapid.SampledFrom([]string{"*", "10.0.0.1", "10.0.0.2"}).Draw(t, ""),
			Operation: operations.Draw(t, ""), Permission: rapid.SampledFrom([]kmsg.ACLPermissionType{allow, allow, deny}).Draw(t, ""),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		acls, a := rapid.SliceOfN(acl, 0, 80).Draw(t, "acls"), Authorizer{SuperUsers: []string{"User:root"}, AllowsUnlisted: rapid.Bool().Draw(t, "unlisted")}
		image, caller := imageOf(acls), Caller{"User:a", "10.0.0.1"}
		for range 30 {
			action := Action{operations.Draw(t, ""), resources.Draw(t, ""), names.Draw(t, "")}
			want := byTheBook(acls, a.AllowsUnlisted, caller, action)
			if a.Allows(image, caller, action) != want || !a.Allows(image, Caller{Principal: "User:root"}, action) {
				t.Fatalf("%+v: want %t, and true for a super user", action, want)
			}
			if want && !a.AllowsSome(image, caller, action.Operation, action.Resource) {
				t.Fatalf("%+v is allowed, and yet on no resource", action)
			}
		}
	})
}

func TestADenialOfAllThatIsAllowedLeavesNothing(t *testing.T) {
	acl := func(permission kmsg.ACLPermissionType, kind kmsg.ACLResourcePatternType, name string) metadata.ACL {
		return metadata.ACL{Pattern: metadata.Pattern{Resource: topic, Type: kind, Name: name}, Principal: "User:a", Host: "*", Operation: read, Permission: permission}
	}
	for denial, want := range map[metadata.ACL]bool{
		acl(deny, prefixed, "a"): false, acl(deny, literal, "*"): false, acl(deny, literal, "ab"): true, acl(deny, prefixed, "abc"): true,
	} {
		if got := new(Authorizer).AllowsSome(imageOf([]metadata.ACL{acl(allow, prefixed, "ab"), denial}), Caller{Principal: "User:a"}, read, topic); got != want {
			t.Errorf("with %s: %t", DescribeACL(denial), got)
		}
	}
}

func TestAHostIsKnownInAnySpelling(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"0:0:0:0:0:0:0:1", "::1"}: true, {"fe80::1", "fe80::1%eth0"}: true, {"10.0.0.0/8", "10.9.9.9"}: true, {"2001:db8::/32", "2001:db8::5"}: true,
		{"10.0.0.0/8", "11.0.0.1"}: false, {"10.0.0.1", "10.0.0.10"}: false, {"::/0", ""}: false,
	} {
		if coversHost(pair[0], pair[1]) != want {
			t.Errorf("%q: want %t", pair, want)
		}
	}
}

func TestJudgingAllocatesNothing(t *testing.T) {
	var acls []metadata.ACL
	for i := range 3000 {
		pattern := metadata.Pattern{Resource: topic, Type: literal + kmsg.ACLResourcePatternType(i%2), Name: fmt.Sprint("topic-", i)}
		acls = append(acls, metadata.ACL{Pattern: pattern, Principal: "User:a", Host: "10.0.0.0/8", Operation: read, Permission: allow})
	}
	image, a := imageOf(acls), Authorizer{SuperUsers: []string{"User:root"}}
	if allocations := testing.AllocsPerRun(10, func() {
		if !a.Allows(image, Caller{"User:a", "10.0.0.1"}, Action{read, topic, "topic-1234.x"}) {
			t.Fatal("denied")
		}
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
