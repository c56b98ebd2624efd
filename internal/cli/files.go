package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/protocol"
)

const maxTextBytes = 256 << 20

// readText returns a file in any of the encodings that people save in, with LF for every end of line.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxTextBytes+1))
	if len(data) > maxTextBytes {
		return "", fmt.Errorf("%s: larger than %d MiB", path, maxTextBytes>>20)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(config.DecodeText(data)), err
}

// partitionsFile is the JSON that the tools read and write. They share it, so that one file may serve several.
type partitionsFile struct {
	Version    *int             `json:"version"`
	Partitions []partitionEntry `json:"partitions"`
	Topics     []struct {
		Topic string `json:"topic"`
	} `json:"topics,omitempty"`
}

type partitionEntry struct {
	Topic     string   `json:"topic"`
	Partition *int32   `json:"partition"`
	Offset    *int64   `json:"offset,omitempty"`
	Replicas  []*int32 `json:"replicas,omitempty"` // pointers, or a null would pass for broker 0
	LogDirs   []string `json:"log_dirs,omitempty"`
}

func readJSON(path string) (file partitionsFile, err error) {
	text, err := readText(path)
	if err != nil {
		return file, err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&file)
	at := len(strings.TrimRight(text, " \t\n"))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at, err = int(syntax.Offset)-1, fmt.Errorf("not JSON: %w", err)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		at, err = int(wrong.Offset), fmt.Errorf("%s cannot be a JSON %s; see --help for an example", strings.TrimSuffix("the file's "+wrong.Field, "'s "), wrong.Value)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the JSON is empty or cut off")
	} else if err != nil { // an unknown field, which the message ends with
		_, name, _ := strings.Cut(err.Error(), "field ")
		at, err = strings.Index(text, name), fmt.Errorf("unknown field %s", name)
	} else if rest := strings.TrimLeft(text[decoder.InputOffset():], " \t\n"); rest != "" {
		at, err = len(text)-len(rest), errors.New("there is more after the end of the JSON")
	}
	if err != nil {
		return file, fmt.Errorf("%s:%d: %w", path, 1+strings.Count(text[:min(max(at, 0), len(text))], "\n"), err)
	}
	if version := orDefault(file.Version, 1); version != 1 {
		return file, fmt.Errorf("%s: the version is %d, and only 1 is known", path, version)
	}
	return file, nil
}

// readPartitions returns a file's entries. It has at least one, and none twice.
func readPartitions(path string) (map[protocol.TopicPartition]partitionEntry, error) {
	file, err := readJSON(path)
	if err != nil {
		return nil, err
	}
	entries := map[protocol.TopicPartition]partitionEntry{}
	for i, entry := range file.Partitions {
		if entry.Topic == "" || entry.Partition == nil {
			return nil, fmt.Errorf(`%s: entry %d lacks "topic" or "partition"`, path, i+1)
		}
		tp := protocol.TopicPartition{Topic: strings.TrimSpace(entry.Topic), Partition: *entry.Partition}
		if _, twice := entries[tp]; twice {
			return nil, fmt.Errorf("%s: %s is listed twice", path, tp)
		}
		entries[tp] = entry
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf(`%s: it lists no "partitions"`, path)
	}
	return entries, nil
}

// checkPartitions returns an error for the first of a file's partitions that does not exist.
func checkPartitions(path string, partitions []protocol.TopicPartition, topics admin.Topics) error {
	for _, tp := range partitions {
		if _, err := topics.FindPartition(tp); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func (f partitionsFile) String() string {
	text, _ := json.Marshal(f) // it holds nothing that could fail
	return string(text)
}
