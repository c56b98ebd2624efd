package rig

import (
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Subjects is what a sample request is about.
type Subjects struct {
	Topics             []kmsg.MetadataResponseTopic // each with its name and id
	Group, Transaction string
}

// Sample returns a request, of any kind that kmsg knows, that names each topic wherever it can name one, and has one
// item in every other list. The rest is kmsg's default. It lets a test walk all requests, also those added later.
func Sample(key kmsg.Key, subjects Subjects) kmsg.Request {
	req := kmsg.RequestForKey(key.Int16())
	subjects.fill(reflect.ValueOf(req).Elem(), subjects.Topics[0])
	return req
}

func (s Subjects) fill(v reflect.Value, topic kmsg.MetadataResponseTopic) {
	if defaults := v.Addr().MethodByName("Default"); defaults.IsValid() {
		defaults.Call(nil)
	}
	var topics []string
	for _, t := range s.Topics {
		topics = append(topics, *t.Topic)
	}
	values := map[string][]any{
		"Topic": {*topic.Topic, topic.Topic}, "TopicID": {topic.TopicID}, "TopicNames": {topics}, "SubscribedTopicNames": {topics},
		"ResourceName": {*topic.Topic}, "ResourceType": {kmsg.ConfigResourceTypeTopic}, "Partitions": {[]int32{0}},
		"Group": {s.Group}, "Groups": {[]string{s.Group}}, "CoordinatorKey": {s.Group}, "CoordinatorKeys": {[]string{s.Group}},
		"TransactionalID": {s.Transaction, &s.Transaction}, "TransactionalIDs": {[]string{s.Transaction}},
	}
	for field, value := range v.Fields() {
		fits := func(candidate any) bool { return reflect.TypeOf(candidate) == field.Type }
		if i := slices.IndexFunc(values[field.Name], fits); i >= 0 {
			value.Set(reflect.ValueOf(values[field.Name][i]))
		} else if field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct && field.Name != "ForgottenTopics" {
			s.fillList(value, topic)
		}
	}
}

func (s Subjects) fillList(list reflect.Value, topic kmsg.MetadataResponseTopic) {
	topics := []kmsg.MetadataResponseTopic{topic}
	if _, isTopic := list.Type().Elem().FieldByName("Topic"); isTopic || strings.HasSuffix(list.Type().Elem().Name(), "ConfigsRequestResource") {
		topics = s.Topics
	}
	list.Set(reflect.MakeSlice(list.Type(), len(topics), len(topics)))
	for i, topic := range topics {
		s.fill(list.Index(i), topic)
	}
}

// ErrorCodes returns every error code in a reply, but for 0.
func ErrorCodes(resp kmsg.Response) []int16 { return errorCodes(reflect.ValueOf(resp).Elem()) }

func errorCodes(v reflect.Value) (codes []int16) {
	for field, value := range v.Fields() {
		if field.Name == "ErrorCode" && value.Int() != 0 {
			codes = append(codes, int16(value.Int()))
		} else if field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct {
			for _, item := range value.Seq2() {
				codes = append(codes, errorCodes(item)...)
			}
		}
	}
	return codes
}

// IsDenial reports whether an error code is a refusal by ACLs.
func IsDenial(code int16) bool {
	return strings.HasSuffix(kerr.TypedErrorForCode(code).Message, "_AUTHORIZATION_FAILED")
}
