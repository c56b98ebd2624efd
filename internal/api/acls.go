package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Admin tools and MirrorMaker ask about ACLs whether or not there is an authorizer, and learn from this error that
// there is none.
var (
	securityDisabled = kerr.SecurityDisabled.Code
	noAuthorizer     = new("No authorizer is configured.")
)

func (*conn) describeACLs(*kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	return &kmsg.DescribeACLsResponse{ErrorCode: securityDisabled, ErrorMessage: noAuthorizer}
}

func (*conn) createACLs(req *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	return &kmsg.CreateACLsResponse{Results: each(req.Creations, func(kmsg.CreateACLsRequestCreation) kmsg.CreateACLsResponseResult {
		return kmsg.CreateACLsResponseResult{ErrorCode: securityDisabled, ErrorMessage: noAuthorizer}
	})}
}

func (*conn) deleteACLs(req *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	return &kmsg.DeleteACLsResponse{Results: each(req.Filters, func(kmsg.DeleteACLsRequestFilter) kmsg.DeleteACLsResponseResult {
		return kmsg.DeleteACLsResponseResult{ErrorCode: securityDisabled, ErrorMessage: noAuthorizer}
	})}
}

// each returns the answer to every item of a request.
func each[Item, Answer any](items []Item, answer func(Item) Answer) []Answer {
	answers := make([]Answer, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}
