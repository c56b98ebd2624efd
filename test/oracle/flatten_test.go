package oracle

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// aliases stands in for what must differ between two clusters: ids, ports, paths and the time.
type aliases struct {
	ports   map[string]string
	names   map[string]string
	ids     map[[16]byte]string
	members map[string]int // numbered as they first appear, as producers are
	writers map[string]int
}

func newAliases(cluster *rig.Processes) *aliases {
	a := &aliases{
		ports: map[string]string{}, names: map[string]string{}, members: map[string]int{}, writers: map[string]int{},
		ids: map[[16]byte]string{{}: "zero", missing.id: missing.name},
	}
	for _, node := range cluster.Nodes {
		_, port, _ := net.SplitHostPort(node.Address)
		_, controllerPort, _ := net.SplitHostPort(node.ControllerAddress)
		a.ports[port], a.ports[controllerPort] = fmt.Sprintf("<broker %d>", node.ID), fmt.Sprintf("<controller %d>", node.ID)
		a.names[node.DataDir()] = fmt.Sprintf("<data %d>", node.ID)
	}
	return a
}

// scratch returns aliases whose numbering does not reach these.
func (a *aliases) scratch() *aliases {
	return &aliases{ports: a.ports, names: a.names, ids: a.ids, members: maps.Clone(a.members), writers: maps.Clone(a.writers)}
}

// flatten returns the fields of a value by their paths. Null and empty are told apart. An element of a list is known
// by its name if it has one, since Kafka's order is often that of a hash table.
func (a *aliases) flatten(value any) map[string]string {
	fields := map[string]string{}
	a.walk(fields, "", "", reflect.ValueOf(value))
	return fields
}

// ignoredFields are the same by construction, or free text.
var ignoredFields = []string{"Version", "ErrorMessage"}

func (a *aliases) walk(fields map[string]string, path, name string, v reflect.Value) {
	switch kind := v.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice) && v.IsNil():
		fields[path] = "null"
	case kind == reflect.Pointer:
		a.walk(fields, path, name, v.Elem())
	case name == "RecordBatches" && v.Len() > 0:
		a.walk(fields, path, "", reflect.ValueOf(decodeBatches(v.Bytes())))
	case name == "UnknownTags":
		if count := v.Field(0).Len(); count > 0 {
			fields[path] = strconv.Itoa(count)
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if name := v.Type().Field(i).Name; !slices.Contains(ignoredFields, name) {
				a.walk(fields, strings.TrimPrefix(path+"."+name, "."), name, v.Field(i))
			}
		}
	case kind == reflect.Slice && v.Len() > 0 && v.Type().Elem().Kind() == reflect.Struct:
		seen := map[string]int{}
		for i := range v.Len() {
			key := cmp.Or(a.keyOf(v.Index(i)), strconv.Itoa(i))
			if seen[key]++; seen[key] > 1 {
				key += "#" + strconv.Itoa(seen[key])
			}
			a.walk(fields, path+"["+key+"]", "", v.Index(i))
		}
	default:
		fields[path] = a.scalar(name, v)
	}
}

var keyFields = []string{"Topic", "TopicID", "Partition", "Group", "ResourceName", "Name", "Key", "Feature", "MemberID", "NodeID", "ReplicaID", "ApiKey", "User", "Mechanism", "TransactionalID"}

func (a *aliases) keyOf(element reflect.Value) (key string) {
	for _, name := range keyFields {
		if field := reflect.Indirect(element.FieldByName(name)); field.IsValid() {
			if key = "nameless"; field.CanInt() || !field.IsZero() {
				return strings.Trim(a.scalar(name, field), `"`)
			}
		}
	}
	return key
}

var uuid = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func (a *aliases) scalar(name string, v reflect.Value) string {
	text := fmt.Sprint(v.Interface())
	switch value := v.Interface().(type) {
	case [16]byte:
		return cmp.Or(a.ids[value], "<id>")
	case []int32:
		if name == "ISR" { // a set
			return fmt.Sprint(slices.Sorted(slices.Values(value)))
		}
	case []byte:
		return strconv.Quote(string(value))
	case string:
		if name == "ClusterID" && value != "" {
			return "<cluster>"
		}
		return strconv.Quote(uuid.ReplaceAllStringFunc(cmp.Or(a.names[value], value), func(id string) string { return ordinal(a.members, id) }))
	case int16:
		if strings.HasSuffix(name, "ErrorCode") {
			return errorName(value)
		}
	case int64:
		if name == "ProducerID" && value >= 0 {
			return ordinal(a.writers, text)
		}
		if time.Since(time.UnixMilli(value)).Abs() < 20*time.Minute {
			return "<now>"
		}
	}
	if name == "Port" {
		return cmp.Or(a.ports[text], text)
	}
	return text
}

func errorName(code int16) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(code).Message
}

func ordinal(numbers map[string]int, id string) string {
	if numbers[id] == 0 {
		numbers[id] = len(numbers) + 1
	}
	return fmt.Sprintf("<%d>", numbers[id])
}

// fetchedBatch is what a consumer can tell of a batch.
type fetchedBatch struct {
	BaseOffset, LastOffset, MaxTimestamp, ProducerID int64
	LeaderEpoch, BaseSequence                        int32
	ProducerEpoch                                    int16
	Codec                                            batch.Codec
	LogAppendTime, Transactional, Control            bool
	Records                                          []fetchedRecord
	Fault                                            string
}

type fetchedRecord struct {
	Offset, Timestamp int64
	Contents          string
}

// decodeBatches drops a last batch that is cut short, as consumers do.
func decodeBatches(data []byte) []fetchedBatch {
	batches := []fetchedBatch{}
	for b, rest, err := batch.Next(data); err == nil; b, rest, err = batch.Next(rest) {
		fetched := fetchedBatch{
			BaseOffset: b.BaseOffset(), LastOffset: b.LastOffset(), MaxTimestamp: b.MaxTimestamp(), ProducerID: b.ProducerID(),
			LeaderEpoch: b.LeaderEpoch(), BaseSequence: b.BaseSequence(), ProducerEpoch: b.ProducerEpoch(), Codec: b.Codec(),
			LogAppendTime: b.IsLogAppendTime(), Transactional: b.IsTransactional(), Control: b.IsControl(),
		}
		fetched.Fault = fmt.Sprint(b.CheckCRC(), b.Records(func(r *batch.Record) error {
			contents := fmt.Sprintf("%q (null %t) %q (null %t) %q", r.Key, r.Key == nil, r.Value, r.Value == nil, r.Headers)
			fetched.Records = append(fetched.Records, fetchedRecord{r.Offset, r.Timestamp, contents})
			return nil
		}))
		batches = append(batches, fetched)
	}
	return batches
}
