package tap

import (
	"context"
	"sync"

	"github.com/counterfoil/counterfoil/tap/internal/replay"
)

// maxUnderWay bounds the calls that publish on one topic at once. Each can be
// overtaken, and so leave a hole in the numbers for a moment. A subscriber gives up
// the oldest of too many holes, and would then take its messages for replays.
const maxUnderWay = replay.MaxHoles

// turns holds each topic to maxUnderWay. The zero value is ready.
type turns struct {
	mu     sync.Mutex
	topics map[string]*topicTurns
}

type topicTurns struct {
	taken   chan struct{}
	callers int // Those who have a turn, or wait for one.
}

// take waits for a turn, which the caller must end.
func (t *turns) take(ctx context.Context, onTopic string) (end func(), err error) {
	line := t.count(onTopic, 1)
	select {
	case line.taken <- struct{}{}:
		return func() { <-line.taken; t.count(onTopic, -1) }, nil
	case <-ctx.Done():
		t.count(onTopic, -1)
		return nil, ctx.Err()
	}
}

// count keeps a topic only while it has callers.
func (t *turns) count(onTopic string, callers int) *topicTurns {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.topics == nil {
		t.topics = map[string]*topicTurns{}
	}
	line := t.topics[onTopic]
	if line == nil {
		line = &topicTurns{taken: make(chan struct{}, maxUnderWay)}
		t.topics[onTopic] = line
	}
	if line.callers += callers; line.callers == 0 {
		delete(t.topics, onTopic)
	}
	return line
}
