package oracle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestACLsWithoutAnAuthorizer(t *testing.T) {
	filter := kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	creation := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "a", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:a", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	single.eachVersion(t, kmsg.DescribeACLs, func(s *side, _ int16) {
		s.check("any", describing(filter))
	})
	single.eachVersion(t, kmsg.CreateACLs, func(s *side, _ int16) {
		s.check("two", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{creation, creation}})
	})
	single.eachVersion(t, kmsg.DeleteACLs, func(s *side, _ int16) {
		s.check("two", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{filter, filter}})
	})
}

// acl reads "user resource:operation name", where a name that ends in - is a prefix and an operation after ! is denied.
func acl(text string) kmsg.CreateACLsRequestCreation {
	words := strings.Fields(strings.ReplaceAll(text, ":", " "))
	c := kmsg.CreateACLsRequestCreation{
		Principal: "User:" + words[0], Host: metadata.Wildcard, ResourceName: words[3],
		ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	c.ResourceType, _ = kmsg.ParseACLResourceType(words[1])
	c.Operation, _ = kmsg.ParseACLOperation(strings.TrimPrefix(words[2], "!"))
	if strings.HasPrefix(words[2], "!") {
		c.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	if c.ResourceType == kmsg.ACLResourceTypeCluster {
		c.ResourceName = "kafka-cluster"
	} else if strings.HasSuffix(c.ResourceName, "-") {
		c.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	}
	return c
}

func filterOf(c kmsg.CreateACLsRequestCreation) kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: c.ResourceType, ResourceName: &c.ResourceName, ResourcePatternType: c.ResourcePatternType,
		Principal: &c.Principal, Host: &c.Host, Operation: c.Operation, PermissionType: c.PermissionType,
	}
}

func describing(f kmsg.DeleteACLsRequestFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

// grant creates ACLs, and waits until they are in force.
func (s *side) grant(acls ...kmsg.CreateACLsRequestCreation) {
	s.t.Helper()
	if codes := rig.ErrorCodes(s.ask(&kmsg.CreateACLsRequest{Creations: acls})); codes != nil {
		s.t.Fatalf("the ACLs were refused with %v", codes)
	}
	for _, c := range acls {
		s.await(describing(filterOf(c)), `Principal=`)
	}
}

func TestACLsAreWeighedAlike(t *testing.T) {
	guarded.compare(t, func(s *side) {
		elsewhere, here := acl("free topic:!all w-host"), acl("free topic:alter w-host")
		elsewhere.Host, here.Host = "10.1.2.3", "127.0.0.1"
		network, otherNetwork := acl("free topic:read w-net"), acl("free topic:write w-net")
		network.Host, otherNetwork.Host = "127.0.0.0/8", "10.0.0.0/8"
		s.grant(acl("free topic:all w-a-"), acl("free topic:!write w-a-b-"), acl("free topic:write w-a-b-c"), acl("free topic:!describe w-a-d"),
			acl("* topic:alter_configs w-e"), acl("* topic:!delete w-a-"), acl("free topic:!read w-f"), acl("free topic:describe w-f"), acl("free topic:create *"),
			acl("free topic:describe w-"), elsewhere, here, network, otherNetwork)
		names := strings.Fields("w-a- w-a-x w-a-b-c w-a-b-x w-a-d w-e w-f w-host w-net w")
		s.as("free", func() {
			s.check("operations", with(metadataOf(names...), func(req *kmsg.MetadataRequest) { req.IncludeTopicAuthorizedOperations = true }))
		})
	})
}

func TestACLsAreManagedAlike(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs} {
		guarded.eachVersion(t, key, func(s *side, _ int16) {
			name, user := s.name("t"), strings.ToLower(notInNames.ReplaceAllString(s.t.Name(), ""))
			good := []kmsg.CreateACLsRequestCreation{
				acl(user + " topic:read " + name), acl(user + " topic:!write " + name[:len(name)-1]), acl(user + " topic:all *"), acl(user + " group:read " + name),
			}
			edited := func(edit func(*kmsg.CreateACLsRequestCreation)) kmsg.CreateACLsRequestCreation {
				c := good[0]
				edit(&c)
				return c
			}
			s.check("good, and one twice", &kmsg.CreateACLsRequest{Creations: append(good, good[0])})
			s.grant(good...)
			for i, bad := range []kmsg.CreateACLsRequestCreation{
				edited(func(c *kmsg.CreateACLsRequestCreation) { c.ResourceName = "" }),
				edited(func(c *kmsg.CreateACLsRequestCreation) { c.ResourceType = kmsg.ACLResourceTypeCluster }),
				edited(func(c *kmsg.CreateACLsRequestCreation) { c.Principal = "alice" }),
				edited(func(c *kmsg.CreateACLsRequestCreation) { c.Host = "10.0.0.0/99" }),
				edited(func(c *kmsg.CreateACLsRequestCreation) { c.Host = "" }),
			} {
				s.check(fmt.Sprint("bad ", i), &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{bad}})
			}
			s.check("no operation", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{
				edited(func(c *kmsg.CreateACLsRequestCreation) { c.Operation = kmsg.ACLOperationAny }),
			}}, differs("named-errors", `INVALID_REQUEST`))

			filter := func(pattern kmsg.ACLResourcePatternType, resource kmsg.ACLResourceType, name *string) kmsg.DeleteACLsRequestFilter {
				return kmsg.DeleteACLsRequestFilter{
					ResourceType: resource, ResourcePatternType: pattern, ResourceName: name, Principal: &good[0].Principal,
					Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
				}
			}
			for pattern := kmsg.ACLResourcePatternTypeAny; pattern <= kmsg.ACLResourcePatternTypePrefixed; pattern++ {
				s.check(pattern.String(), describing(filter(pattern, kmsg.ACLResourceTypeTopic, &name)))
				s.check(pattern.String()+" without a name", describing(filter(pattern, kmsg.ACLResourceTypeTopic, nil)))
			}
			matching := filter(kmsg.ACLResourcePatternTypeMatch, kmsg.ACLResourceTypeTopic, &name)
			s.check("delete", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{matching, filterOf(good[0]), filterOf(acl("none topic:read none"))}})
			s.await(describing(matching), `^Resources=(null|\[\])`)
			s.check("what is left", describing(filter(kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourceTypeAny, nil)))
		})
	}
}
