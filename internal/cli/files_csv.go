package cli

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

// csvDelimiter finds what stands between a partition and its offset. Spreadsheets save with any of these.
var csvDelimiter = regexp.MustCompile(`\d"? *([,;\t|]) *"?-?\d`)

// readOffsetsFile reads lines of topic, partition and offset, which all or none begin with a group.
func readOffsetsFile(path string) (map[string]admin.Offsets, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord = -1
	if found := csvDelimiter.FindStringSubmatch(text); found != nil {
		reader.Comma = rune(found[1][0])
	}
	reader.TrimLeadingSpace = reader.Comma != '\t'
	groups, width := map[string]admin.Offsets{}, 0
	for {
		fields, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		line, _ := reader.FieldPos(0)
		if fields = trimFields(fields); len(fields) == 0 || width == 0 && isOffsetsHeading(fields) {
			continue
		}
		if width == 0 {
			width = len(fields)
		}
		if err := addOffsetsRow(groups, fields, width); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, line, err)
		}
	}
	if len(groups) == 0 {
		return nil, fmt.Errorf("%s: it holds no offsets", path)
	}
	return groups, nil
}

// trimFields drops spaces, and the empty columns that a spreadsheet leaves at the end.
func trimFields(fields []string) []string {
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	for len(fields) > 0 && fields[len(fields)-1] == "" {
		fields = fields[:len(fields)-1]
	}
	return fields
}

// isOffsetsHeading knows a spreadsheet's "sep=" line, and names of columns in the right order.
func isOffsetsHeading(fields []string) bool {
	names := strings.ToLower(strings.Join(fields, ","))
	return strings.HasPrefix(names, "sep=") ||
		slices.Contains([]string{"topic,partition,offset", "topic,partition,new-offset"}, strings.TrimPrefix(names, "group,"))
}

func addOffsetsRow(groups map[string]admin.Offsets, fields []string, width int) error {
	if len(fields) != width || width < 3 || width > 4 {
		return fmt.Errorf("it has %d fields; every line must be topic,partition,offset, or every line group,topic,partition,offset", len(fields))
	}
	if width == 3 {
		fields = slices.Insert(fields, 0, "")
	}
	partition, err := strconv.ParseInt(strings.TrimSuffix(fields[2], ".0"), 10, 32) // as data frames write whole numbers
	if err != nil {
		return fmt.Errorf("the partition %q is not a whole number", fields[2])
	}
	offset, err := strconv.ParseInt(strings.TrimSuffix(fields[3], ".0"), 10, 64)
	if err != nil {
		return fmt.Errorf("the offset %q is not a whole number in plain digits", fields[3])
	}
	group, tp := fields[0], protocol.TopicPartition{Topic: fields[1], Partition: int32(partition)}
	if earlier, twice := groups[group][tp]; twice && earlier != offset {
		return fmt.Errorf("%s already has the offset %d", tp, earlier)
	}
	if width == 4 && group == "" || tp.Topic == "" {
		return errors.New("the group or the topic is empty")
	}
	if groups[group] == nil {
		groups[group] = admin.Offsets{}
	}
	groups[group][tp] = offset
	return nil
}
