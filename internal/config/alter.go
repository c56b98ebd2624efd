package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// maxValueBytes is the longest string that a reply can carry.
const maxValueBytes = 32767

// ValidateTopic checks the whole of a topic's overrides.
func ValidateTopic(overrides map[string]string) error {
	values := map[string]value{}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		s := topicTable.byName[name]
		if s == nil {
			return protocol.Errorf(kerr.InvalidConfig, "Unknown topic config name: %s%s", name, topicTable.suggest(name))
		}
		v, err := s.acceptDynamic(overrides[name], kerr.InvalidConfig)
		if err != nil {
			return err
		}
		values[name] = v
	}
	if err := checkOrder(values, "min.compaction.lag.ms", "max.compaction.lag.ms"); err != nil {
		return protocol.Errorf(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

// ValidateTopicSetting checks one override by itself.
func ValidateTopicSetting(name, text string) error {
	s := topicTable.byName[name]
	if s == nil {
		return ValidateTopic(map[string]string{name: text})
	}
	_, err := s.acceptDynamic(text, kerr.InvalidConfig)
	return err
}

// ValidateBroker checks the whole of what is set, while the cluster runs, for one broker or for all.
// Kafka stores a name that it does not know, for its plug-ins. Here nothing could read it, so it is refused.
func ValidateBroker(scope Scope, overrides map[string]string) error {
	values := map[string]value{}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		bare, forListener := withoutListener(name)
		s := brokerTable.byName[bare]
		switch {
		case s == nil:
			return protocol.Errorf(kerr.InvalidConfig, "Unknown broker config name: %s%s", name, brokerTable.suggest(name))
		case forListener && !isSecurity(bare) && !isListenerLimit(bare):
			return protocol.Errorf(kerr.InvalidRequest, "%s cannot be set for one listener", bare)
		case isListenerLimit(bare) && name != strings.ToLower(name):
			return protocol.Errorf(kerr.InvalidRequest, "%s must be in lower case", name)
		case strings.HasPrefix(bare, "ssl.") && (!forListener || name != strings.ToLower(name)):
			return protocol.Errorf(kerr.InvalidRequest, "%s can be changed only for one listener, in lower case: %s", bare, ListenerKey("<name>", "", bare))
		case s.scope == 0, strings.HasPrefix(bare, "sasl."):
			return protocol.Errorf(kerr.InvalidRequest, "%s cannot be changed while the broker runs", name)
		case s.scope < scope:
			return protocol.Errorf(kerr.InvalidRequest, "%s can be set for one broker, but not for all", name)
		case scope == PerBroker && strings.HasPrefix(name, "min.insync."):
			// The leader and the controller must agree on when a replica may miss records.
			return protocol.Errorf(kerr.InvalidConfig, "%s can be set for a topic or for all brokers, but not for one", name)
		}
		v, err := s.acceptDynamic(overrides[name], kerr.InvalidRequest)
		if err != nil {
			return err
		}
		values[name] = v
	}
	if err := checkOrder(values, "log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"); err != nil {
		return protocol.Errorf(kerr.InvalidRequest, "%v", err)
	}
	return nil
}

func (s *setting) acceptDynamic(text string, kind *kerr.Error) (value, error) {
	if len(text) > maxValueBytes {
		return value{}, protocol.Errorf(kerr.InvalidConfig, "The value of %s is longer than %d bytes", s.name, maxValueBytes)
	}
	v, err := s.accept(text)
	if err != nil {
		return value{}, protocol.Errorf(kind, "Invalid value for %s: %v", s.name, err)
	}
	return v, nil
}

func checkOrder(values map[string]value, lowName, highName string) error {
	low, hasLow := values[lowName]
	high, hasHigh := values[highName]
	if hasLow && hasHigh && low.integer > high.integer {
		return fmt.Errorf("%s (%d) must not be above %s (%d)", lowName, low.integer, highName, high.integer)
	}
	return nil
}

// Op is one change of an IncrementalAlterConfigs request.
type Op struct {
	Name  string
	Op    kmsg.IncrementalAlterConfigOp
	Value *string
}

// AlterTopic returns a topic's overrides after ops. They are still to be validated.
func AlterTopic(current map[string]string, ops []Op) (map[string]string, error) {
	return topicTable.alter(current, ops)
}

// AlterBroker returns a broker's overrides, or the cluster's defaults, after ops. They are still to be validated.
func AlterBroker(current map[string]string, ops []Op) (map[string]string, error) {
	return brokerTable.alter(current, ops)
}

func (t table) alter(current map[string]string, ops []Op) (map[string]string, error) {
	next := make(map[string]string, len(current))
	maps.Copy(next, current)
	seen := map[string]bool{}
	for _, op := range ops {
		if seen[op.Name] {
			return nil, protocol.Errorf(kerr.InvalidRequest, "%s is changed twice in one request", op.Name)
		}
		seen[op.Name] = true
		if op.Value == nil && op.Op != kmsg.IncrementalAlterConfigOpDelete {
			return nil, protocol.Errorf(kerr.InvalidRequest, "The value of %s is null", op.Name)
		}
		switch op.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			next[op.Name] = *op.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(next, op.Name)
		case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
			if err := t.alterList(next, op); err != nil {
				return nil, err
			}
		default:
			return nil, protocol.Errorf(kerr.InvalidRequest, "Unknown operation %d on %s", op.Op, op.Name)
		}
	}
	return next, nil
}

// alterList starts from the table's default where the list is not set.
func (t table) alterList(texts map[string]string, op Op) error {
	s := t.byName[op.Name]
	if s == nil || s.typ != typeList {
		return protocol.Errorf(kerr.InvalidConfig, "%s is not a list, so nothing can be appended or subtracted", op.Name)
	}
	if len(*op.Value) > maxValueBytes {
		return protocol.Errorf(kerr.InvalidConfig, "The value of %s is longer than %d bytes", s.name, maxValueBytes)
	}
	text, ok := texts[op.Name]
	if !ok && s.def != null {
		text = s.def
	}
	items := splitList(text)
	for _, item := range splitList(*op.Value) {
		if op.Op == kmsg.IncrementalAlterConfigOpSubtract {
			items = slices.DeleteFunc(items, func(other string) bool { return other == item })
		} else if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	texts[op.Name] = strings.Join(items, ",")
	return nil
}
