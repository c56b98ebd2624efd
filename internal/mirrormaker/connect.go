package mirrormaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

func (m *mirror) connect(ctx context.Context) (err error) {
	if err := m.checkProperties(); err != nil {
		return err
	}
	if m.source.id, err = clusterID(ctx, client.Consumer, m.Source); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if m.destination.id, err = clusterID(ctx, client.Producer, m.Destination); err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	if m.source.id == m.destination.id {
		return fmt.Errorf("the source and the destination are both cluster %s; check bootstrap.servers in the two files", m.source.id)
	}
	m.completeProperties()
	if m.source.Client, err = client.Connect(ctx, client.Consumer, m.Source, m.Notice); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if m.destination.Client, err = client.Connect(ctx, client.Producer, m.Destination, m.Notice); err != nil {
		m.source.Close()
		return fmt.Errorf("the destination: %w", err)
	}
	return nil
}

func (m *mirror) completeProperties() {
	// Two mirrors of one source that shared a group would each get half of its records.
	m.group = cmp.Or(m.Source.Get("group.id"), "klamm-mirror-maker-"+m.destination.id)
	m.Source.SetDefault("client.id", "mirror-maker")
	m.Source.SetDefault("auto.offset.reset", "earliest")
	m.Source.Set("isolation.level", "read_committed", "")
	m.Destination.SetDefault("client.id", "mirror-maker")
	if m.IsExactlyOnce {
		m.Source.Set("group.id", "", "")
		m.Destination.Set("transactional.id", m.group+"/"+m.source.id, "")
		m.Destination.SetDefault("transaction.timeout.ms", fmt.Sprint((m.CommitInterval + time.Minute).Milliseconds()))
		return
	}
	m.Source.Set("group.id", m.group, "")
	m.Source.Set("enable.auto.commit", "false", "")
	m.Source.SetDefault("session.timeout.ms", "10000") // how long a restart after a crash waits
}

func (m *mirror) checkProperties() error {
	if p, ok := m.Source.Lookup("isolation.level"); ok && p.Value != "read_committed" {
		return p.Errorf("a mirror never copies aborted records; remove the property")
	}
	if p, ok := m.Source.Lookup("enable.auto.commit"); ok && p.Value != "false" {
		m.Notice(p.Errorf("without effect: a mirror commits only what the destination has stored").Error())
	}
	if p, ok := m.Source.Lookup("auto.offset.reset"); ok && p.Value != "earliest" && m.IsExactlyOnce {
		return p.Errorf("an exactly-once mirror starts at each topic's first record; remove the property")
	}
	if p, ok := m.Destination.Lookup("transactional.id"); ok {
		return p.Errorf("a mirror chooses its own; remove the property, and give --exactly-once")
	}
	for _, key := range []string{"partitioner.class", "partitioner.ignore.keys", "delivery.timeout.ms", "max.block.ms"} {
		if p, ok := m.Destination.Lookup(key); ok {
			m.Notice(p.Errorf("without effect: a mirror keeps each record's partition, and waits for as long as it takes").Error())
		}
	}
	return nil
}

func clusterID(ctx context.Context, role client.Role, properties client.Properties) (string, error) {
	c, err := client.Connect(ctx, role, properties, func(string) {}) // the connection that follows gives the notices
	if err != nil {
		return "", err
	}
	defer c.Close()
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, c)
	if err != nil {
		return "", err
	}
	if resp.ClusterID == nil {
		return "", errors.New("the cluster has no id, by which its records could be told from others")
	}
	return *resp.ClusterID, nil
}
