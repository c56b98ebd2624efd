package console

// page is one address of the console. GET shows it. POST to the same address runs one of its actions, and shows
// the page again, with the form as it was filled in, if that fails.
type page struct {
	pattern string
	// template is a file under templates. Without one, the page's data is sent as JSON.
	template string
	section  string // of the navigation
	show     func(*visit) (any, error)
	actions  actions
}

// actions go by the form's field "do". Each returns where to go next.
type actions map[string]func(*visit) (next string, err error)

// A group is named in the query, since its name may be anything, such as "..".
var pages = []page{
	{"/{$}", "overview", "overview", showOverview, nil},
	{"/charts/throughput", "", "", showThroughput, nil},
	{"/charts/lag", "", "", showLag, nil},
	{"/brokers", "brokers", "brokers", showBrokers, nil},
	{"/brokers/{id}", "broker", "brokers", showBroker, nil},
	{"/topics", "topics", "topics", showTopics, nil},
	{"/new-topic", "new_topic", "topics", showNothing, actions{"create": createTopic}},
	{"/topics/{topic}", "topic", "topics", showTopic, nil},
	{"/topics/{topic}/settings", "topic_settings", "topics", showTopicSettings, actions{"alter": alterTopic, "grow": growTopic, "delete": deleteTopic}},
	{"/topics/{topic}/messages", "messages", "topics", showMessages, nil},
	{"/topics/{topic}/messages/{partition}/{offset}", "message", "topics", showMessage, nil},
	{"/topics/{topic}/produce", "produce", "topics", showProduce, actions{"produce": produce}},
	{"/groups", "groups", "groups", showGroups, nil},
	{"/group", "group", "groups", showGroup, actions{"delete": deleteGroup}},
	{"/group/reset", "reset", "groups", showReset, actions{"reset": resetOffsets}},
	{"/links", "links", linksSection, showLinks, nil},
	{"/link", "link", linksSection, showLink, nil},
	{"/users", "users", "users", showUsers, actions{"set": setPassword, "delete": deleteUser}},
	{"/acls", "acls", "acls", showACLs, actions{"add": addACL, "remove": removeACL}},
}

func showNothing(*visit) (any, error) { return nil, nil }

// outcomes are what the page after a change may say of it. The address carries only the key, so that a link cannot
// put words in the console's mouth.
var outcomes = map[string]string{
	"topic-created": "The topic has been created.",
	"topic-deleted": "The topic has been deleted.",
	"topic-grown":   "The partitions have been added.",
	"setting-saved": "The setting has been saved.",
	"produced":      "The record has been stored.",
	"offsets-reset": "The offsets have been reset.",
	"group-deleted": "The group has been deleted.",
	"password-set":  "The user has been saved.",
	"user-deleted":  "The user has been deleted.",
	"acl-added":     "The ACL has been added.",
	"acl-removed":   "The ACL has been removed.",
}

// linksSection is all that a standby shows. For the rest, its brokers would answer with the primary's view.
const linksSection = "links"

// section is an entry of the navigation. Its name is also that of its icon.
type section struct{ Name, Title, Address string }

// Sections returns the navigation.
func (v *visit) Sections() []section {
	links := section{linksSection, "Links", "/links"}
	if v.site.isStandby() {
		return []section{links}
	}
	return []section{
		{"overview", "Overview", "/"}, {"brokers", "Brokers", "/brokers"}, {"topics", "Topics", "/topics"}, {"groups", "Groups", "/groups"},
		links, {"users", "Users", "/users"}, {"acls", "ACLs", "/acls"},
	}
}
