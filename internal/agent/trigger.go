package agent

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap"
)

// read takes a reading to each need whose trigger selects its topic.
func (a *Agent) read(d *tap.Delivery) error {
	for _, n := range a.config.Needs {
		t := n.Trigger
		if t == nil || !topic.Match(t.Topic, d.Topic) || d.Outcome == tap.Duplicate {
			continue
		}
		payload := d.Payload
		if t.Unsigned && d.Outcome == tap.Unsigned {
			payload = d.Body
		} else if !d.OK() {
			a.ignore(d, d.Reason)
			continue
		}
		level, err := t.level(payload)
		if err != nil {
			a.ignore(d, err.Error())
			continue
		}
		if err := a.react(n, d.Topic, level); errors.Is(err, ErrNotNow) {
			a.ignore(d, err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *Trigger) level(payload []byte) (float64, error) {
	if len(payload) > maxMessage {
		return 0, fmt.Errorf("the reading has %d bytes; the limit is %d", len(payload), maxMessage)
	}
	value, err := textfile.Clean(payload)
	if t.Field != "" {
		for name := range strings.SplitSeq(t.Field, ".") {
			var object map[string]strictjson.Raw
			if err == nil {
				err = strictjson.Unmarshal(value, &object)
			}
			value = object[name]
		}
	}
	var level *float64
	if err != nil || strictjson.Unmarshal(value, &level) != nil || level == nil {
		return 0, fmt.Errorf("the reading is not JSON with a number at %q", t.Field)
	}
	return *level, nil
}

// react starts one round for each time that a bin fills.
func (a *Agent) react(n Need, bin string, level float64) error {
	served := false
	for _, r := range a.live {
		if r.Item != n.Name || r.Call.Source != bin {
			continue
		}
		// A bin that reads as empty before anyone was asked to empty it bears out no delivery.
		if level < n.Trigger.Below && !r.Emptied && (r.State.signed() || r.State.over()) {
			r.Emptied = true
			if err := a.save(r); err != nil {
				return err
			}
		}
		served = served || a.holdsTrigger(r)
	}
	if served || level <= n.Trigger.Above {
		return nil
	}
	_, err := a.call(n, bin, fmt.Sprintf("%s is at %v", bin, level))
	return err
}

// holdsTrigger reports whether a round keeps its bin from starting another.
func (a *Agent) holdsTrigger(r *record) bool {
	n, _ := a.need(r.Item)
	if n.Trigger == nil || r.Call.Source == "" || r.Emptied {
		return false
	}
	return !r.State.over() || time.Since(r.Since) < n.Trigger.Pause.Duration
}
