package coordinator

import (
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

// dispatch sends a machine's request once the records that led to it are committed, and gives the machine the
// outcome. The caller holds mu.
func (s *shard[M]) dispatch(request any) {
	until := s.barrier()
	s.runtime.spawn(func() {
		for {
			if _, err := receive(s.ctx, until.done, nil); err != nil {
				return
			}
			if until.err == nil {
				break
			}
			if !flow.Pause(s.ctx, retryPause) {
				return
			}
			s.run(func(M, *Step) { until = s.barrier() })
		}
		if outcome := s.runtime.options.Send(s.ctx, request, s.epoch); outcome != nil {
			s.run(outcome)
		}
	})
}

// retryPause is the time between two waits for a partition that cannot commit.
const retryPause = 50 * time.Millisecond
