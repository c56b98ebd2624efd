package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func (c *conn) describeUsers(req *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	resp, image := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse(), c.image()
	if len(req.Users) == 0 {
		for user := range image.Users() {
			resp.Results = append(resp.Results, describeUser(user))
		}
	}
	mentions := map[string]int{}
	for _, asked := range req.Users {
		mentions[asked.Name]++
	}
	for _, asked := range req.Users {
		user := image.User(asked.Name)
		var err error
		switch count := mentions[user.Name]; {
		case count == 0:
			continue // a repeated name is answered once
		case count > 1:
			err, mentions[user.Name] = protocol.Errorf(kerr.DuplicateResource, "The request names the user more than once."), 0
		case !user.Exists():
			err = protocol.Errorf(kerr.ResourceNotFound, "The user has no credential.")
		default:
			resp.Results = append(resp.Results, describeUser(user))
			continue
		}
		resp.Results = append(resp.Results,
			kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return resp
}

func describeUser(user metadata.User) kmsg.DescribeUserSCRAMCredentialsResponseResult {
	described := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name}
	for _, mechanism := range auth.SCRAMs {
		if credential := mechanism.Of(user); credential != nil {
			described.CredentialInfos = append(described.CredentialInfos,
				kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(mechanism), Iterations: credential.Iterations})
		}
	}
	return described
}
