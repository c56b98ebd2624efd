package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

func deleteRecordsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete-records",
		Short: "Delete the records before an offset",
		Long: `Delete the records before an offset, in each partition that a JSON file lists. An offset of -1 means all:

  {"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 1500}]}`,
		Example: `  klamm get-offsets --topic orders --time 1900000000000 --json > offsets.json
  klamm delete-records --offset-json-file offsets.json`,
		Args: cobra.NoArgs,
		RunE: tool(deleteRecords),
	}
	connectionFlags(command.Flags(), client.Admin)
	command.Flags().String("offset-json-file", "", "the `file` of partitions and offsets")
	return command
}

func deleteRecords(s *session) error {
	if err := s.require("offset-json-file"); err != nil {
		return err
	}
	path := s.stringFlag("offset-json-file")
	entries, err := readPartitions(path)
	if err != nil {
		return err
	}
	var offsets kadm.Offsets
	for _, tp := range admin.Sorted(entries) {
		if orDefault(entries[tp].Offset, -2) < -1 {
			return fmt.Errorf(`%s: %s needs an "offset" from 0 up, or -1 for all its records`, path, tp)
		}
		offsets.AddOffset(tp.Topic, tp.Partition, *entries[tp].Offset, -1)
	}
	c, topics, err := s.connectWithTopics()
	if err != nil {
		return err
	}
	if err := errors.Join(checkPartitions(path, admin.Sorted(entries), topics), c.Require(kmsg.DeleteRecords)); err != nil {
		return err
	}
	results, err := kadm.NewClient(c.Client).DeleteRecords(s.ctx, offsets)
	if len(results) > 0 {
		s.printf("Executing records delete operation\nRecords delete operation completed:\n")
	}
	for _, r := range results.Sorted() {
		if errors.Is(r.Err, kerr.OffsetOutOfRange) {
			r.Err = errors.New("the offset is past the partition's end")
		}
		if r.Err == nil {
			s.printf("partition: %s-%d\tlow_watermark: %d\n", r.Topic, r.Partition, r.LowWatermark)
		} else {
			s.printf("partition: %s-%d\terror: %v\n", r.Topic, r.Partition, r.Err)
			err = errors.Join(err, fmt.Errorf("%s-%d: %w", r.Topic, r.Partition, r.Err))
		}
	}
	return err
}
