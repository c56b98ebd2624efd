package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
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
		s.check("any", &kmsg.DescribeACLsRequest{
			ResourceType: filter.ResourceType, ResourcePatternType: filter.ResourcePatternType, Operation: filter.Operation, PermissionType: filter.PermissionType,
		})
	})
	single.eachVersion(t, kmsg.CreateACLs, func(s *side, _ int16) {
		s.check("two", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{creation, creation}})
	})
	single.eachVersion(t, kmsg.DeleteACLs, func(s *side, _ int16) {
		s.check("two", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{filter, filter}})
	})
}
