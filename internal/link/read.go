package link

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/protocol"
)

// readBytes is the most that one read of a salvage topic, a tail or a verification asks for.
const readBytes = 4 << 20

// readRequest asks a partition's leader for committed batches, from its start if that is higher than Offset.
type readRequest struct {
	ID     protocol.PartitionID `cbor:"1,keyasint"`
	Offset int64                `cbor:"2,keyasint"`
}

func (w worker) read(req readRequest) (read admin.LogRead, err error) {
	p, err := w.find(req.ID)
	if err != nil {
		return read, err
	}
	s, err := p.Standing()
	if err != nil {
		return read, err
	}
	from := min(max(req.Offset, s.Start), s.End)
	read.From = from
	found, err := p.Log().Read(commitlog.ReadRequest{Offset: from, Limit: s.Committed.Offset, MaxBytes: readBytes, AtLeastOne: true})
	if err != nil || found.Size() == 0 {
		return read, err
	}
	aborted, err := p.Log().Aborted(from, found.NextOffset())
	if err != nil {
		return read, err
	}
	for _, t := range aborted {
		read.Uncommitted = append(read.Uncommitted, admin.UncommittedTransaction(t))
	}
	for _, open := range p.Log().OpenTransactions() {
		read.Uncommitted = append(read.Uncommitted, admin.UncommittedTransaction{ProducerID: open.ID, FirstOffset: open.TransactionStart})
	}
	read.Batches, err = found.AppendTo(nil)
	return read, err
}

func (l *Links) readLog(ctx context.Context, id protocol.PartitionID, offset int64) (admin.LogRead, error) {
	return readTask.askLeader(ctx, l, id, readRequest{id, offset})
}

func (r *run) useSalvage(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	image := r.image()
	t := image.Topic(command.Topic)
	if t == nil || t.Salvage == nil {
		var names []string
		for _, t := range controller.SalvageTopics(image) {
			names = append(names, t.Name)
		}
		return report, protocol.Errorf(kerr.UnknownTopicOrPartition, "%v", admin.NotFound("salvage topic", command.Topic, names))
	}
	if command.Verb == admin.LinkDeleteSalvage {
		_, err = r.change(ctx, controller.LinkChange{Drop: []protocol.UUID{t.ID}})
		return noted("Deleted %s.", t.Name), err
	}
	read, err := r.readLog(ctx, protocol.PartitionID{TopicID: t.ID, Partition: command.Partition}, command.Offset)
	return admin.LinkReport{Read: &read}, err
}
