package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds what the guards share. A topic's name is judged before it is looked up, so a refusal
// does not tell whether the topic exists.

var (
	errTopicDenied       = kerr.TopicAuthorizationFailed
	errGroupDenied       = kerr.GroupAuthorizationFailed
	errTransactionDenied = kerr.TransactionalIDAuthorizationFailed
	errClusterDenied     = kerr.ClusterAuthorizationFailed
)

// by is the access of a request that is judged item by item.
func by[Request kmsg.Request, Response kmsg.Response](judge func(c *conn, req Request, answer func() Response) Response) access {
	return access{guard: func(c *conn, req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
		return judge(c, req.(Request), func() Response { return answer().(Response) })
	}}
}

// withhold takes the items that may not pass out of a request's list, and returns them. An empty list stays apart
// from a null one.
func withhold[Item any](items *[]Item, passes func(Item) bool) (withheld []Item) {
	*items = slices.DeleteFunc(*items, func(item Item) bool {
		if passes(item) {
			return false
		}
		withheld = append(withheld, item)
		return true
	})
	return withheld
}

// withholdTopics is withhold for topics that are named or, with byID, given by id. It returns each with its error. An id
// that is unknown is withheld too, since a topic could have it by the time of the answer.
func withholdTopics[Item any](c *conn, items *[]Item, operation kmsg.ACLOperation, byID bool, identify func(Item) (string, protocol.UUID)) (refused []refusedItem[Item]) {
	withhold(items, func(item Item) bool {
		name, id := identify(item)
		if byID {
			topic := c.image().TopicByID(id)
			if topic == nil {
				refused = append(refused, refusedItem[Item]{item, kerr.UnknownTopicID.Code})
				return false
			}
			name = topic.Name
		}
		if c.may(operation, aTopic, name) {
			return true
		}
		refused = append(refused, refusedItem[Item]{item, errTopicDenied.Code})
		return false
	})
	return refused
}

type refusedItem[Item any] struct {
	item Item
	code int16
}
