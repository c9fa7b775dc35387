package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// The events that the ledger itself sends, with no caller.
const (
	eventStart  = "start"
	eventExpire = "expire"
)

// A ContractStep is what one statement did to a contract.
type ContractStep struct {
	Index   uint64    `json:"index"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	// Action is open, join, call or close.
	Action string `json:"action"`
	// Event is the one that the template accepted, if any.
	Event    string            `json:"event,omitzero"`
	Data     Data              `json:"data,omitzero"`
	Payments []ContractPayment `json:"payments,omitempty"`
	// Refunds gives, by role, what returned because the contract ended.
	Refunds map[string]Credits `json:"refunds,omitempty"`
}

// A ContractPayment moves credits from one role's escrow to a role's account.
type ContractPayment struct {
	From   string  `json:"from"`
	To     string  `json:"to"`
	Amount Credits `json:"amount"`
}

// ContractSteps returns up to limit of a contract's steps with indexes above after.
func (v View) ContractSteps(id, after uint64, limit int) []ContractStep {
	return loadAfter[ContractStep](v, inContractSteps(id), after, limit)
}

// templateInput is all that a template can see. Times are seconds since 1970.
type templateInput struct {
	Event   string             `json:"event"`
	Data    Data               `json:"data"`
	Caller  *contractCaller    `json:"caller,omitzero"`
	Terms   Data               `json:"terms"`
	State   Data               `json:"state"`
	Time    int64              `json:"time"`
	Until   int64              `json:"until"`
	Parties map[string]string  `json:"parties"`
	Escrow  map[string]Credits `json:"escrow"`
	// Owners gives the role that owns each of the contract's topics.
	Owners map[string]string `json:"owners"`
}

type contractCaller struct {
	Subject string `json:"subject"`
	Member  string `json:"member"`
	Role    string `json:"role"`
	Admin   bool   `json:"admin"`
}

// An outcome is a template's answer. State and grants stay if it leaves them out.
type outcome struct {
	Accept   bool              `json:"accept"`
	Reason   string            `json:"reason"`
	State    *Data             `json:"state"`
	Payments []ContractPayment `json:"payments"`
	Grants   *[]outcomeGrant   `json:"grants"`
	End      bool              `json:"end"`
}

type outcomeGrant struct {
	To     string `json:"to"`
	Action string `json:"action"`
	Topic  string `json:"topic"`
	Until  *int64 `json:"until"`
}

// consult asks a contract's template about an event, and writes nothing. The
// template is not trusted: what it returns with OK is within the contract's powers.
func (d *draft) consult(c Contract, event string, data Data, by *contractCaller) (outcome, Code) {
	t, _ := d.Template(c.Offer.Template)
	escrow := map[string]Credits{}
	for role := range c.Offer.Parties {
		escrow[role] = c.Escrow[role]
	}
	owners := map[string]string{}
	for _, pattern := range c.Offer.Topics {
		owners[pattern], _ = c.RoleOf(topic.Owner(pattern))
	}
	input, err := strictjson.Marshal(templateInput{
		Event: event, Data: data, Caller: by, Terms: c.Offer.Terms, State: c.State,
		Time: d.now.Unix(), Until: c.Offer.Until.Unix(), Parties: c.Offer.Parties, Escrow: escrow, Owners: owners,
	})
	d.err = cmp.Or(d.err, err)
	var answer []byte
	if !d.evaluation.attempt(func(e Evaluator) (err error) { answer, err = e.Evaluate(t.Source, input); return err }) {
		return outcome{}, CodeTemplateFailed
	}
	o, code, reason := c.review(answer)
	d.evaluation.reason = reason
	return o, code
}

func (c Contract) review(answer []byte) (o outcome, code Code, reason string) {
	switch {
	case answer == nil:
		return o, CodeTemplateRefused, "the template has no outcome for this event"
	case len(answer) > MaxOutcome:
		return o, CodeTemplateFailed, fmt.Sprintf("the outcome is larger than %d bytes", MaxOutcome)
	}
	if err := strictjson.Unmarshal(answer, &o); err != nil {
		return outcome{}, CodeTemplateFailed, "the outcome: " + err.Error()
	}
	if err := checkText("the outcome's reason", o.Reason); err != nil {
		return outcome{}, CodeTemplateFailed, err.Error()
	}
	if !o.Accept {
		return outcome{}, CodeTemplateRefused, o.Reason
	}
	if err := c.checkPayments(o.Payments); err != nil {
		return outcome{}, CodeBadPayment, err.Error()
	}
	if o.Grants != nil {
		if err := c.checkGrants(*o.Grants); err != nil {
			return outcome{}, CodeBadGrant, err.Error()
		}
	}
	return o, OK, o.Reason
}

func (c Contract) checkPayments(payments []ContractPayment) error {
	if len(payments) > MaxContractPayments {
		return fmt.Errorf("there are %d payments; the limit is %d", len(payments), MaxContractPayments)
	}
	left := map[string]Credits{}
	maps.Copy(left, c.Escrow)
	for _, p := range payments {
		switch {
		case c.Offer.Parties[p.From] == "" || c.Offer.Parties[p.To] == "":
			return fmt.Errorf("a payment from %.80q to %.80q is not between the parties' roles", p.From, p.To)
		case p.Amount < 0 || p.Amount > left[p.From]:
			return fmt.Errorf("the template pays %d from %s, whose escrow holds %d", p.Amount, p.From, left[p.From])
		}
		left[p.From] -= p.Amount
	}
	return nil
}

func (c Contract) checkGrants(grants []outcomeGrant) error {
	if len(grants) > MaxContractTopics {
		return fmt.Errorf("there are %d grants; the limit is %d", len(grants), MaxContractTopics)
	}
	for _, g := range grants {
		switch err := checkPattern(g.Topic); {
		case err != nil:
			return err
		case c.Offer.Parties[g.To] == "":
			return fmt.Errorf("a grant is to %.80q, which is no party's role", g.To)
		case g.Action != GrantRead && g.Action != GrantWrite:
			return errors.New("a grant's action is read or write")
		case !slices.ContainsFunc(c.Offer.Topics, func(shared string) bool { return topic.Covers(shared, g.Topic) }):
			return fmt.Errorf("the template grants %q, which is outside the contract's topics", g.Topic)
		}
	}
	return nil
}

// advance does what a reviewed outcome asks, and writes the contract and the step.
func (d *draft) advance(c *Contract, o outcome, step ContractStep, by Caller) Code {
	granted := c.Grants
	if o.State != nil {
		c.State = *o.State
	}
	if o.Grants != nil {
		c.Grants = c.resolve(*o.Grants)
	}
	for _, p := range o.Payments {
		if code := d.payFrom(c, p); code != OK {
			return code
		}
		if p.Amount > 0 {
			step.Payments = append(step.Payments, p)
		}
	}
	if o.End {
		if code := d.endContract(c, &step); code != OK {
			return code
		}
	}
	if !slices.Equal(granted, c.Grants) {
		d.put(inGrantors+padded(c.ID), c.Grants)
		d.put(atGrantsChanged, d.index)
	}
	c.Last = d.index
	step.Index, step.Time, step.Subject = d.index, d.now, by.Subject
	d.put(inContracts+padded(c.ID), c)
	d.put(inContractSteps(c.ID)+padded(d.index), step)
	return OK
}

func (d *draft) payFrom(c *Contract, p ContractPayment) Code {
	c.Escrow[p.From] -= p.Amount
	return d.release(c.Offer.Parties[p.From], c.Offer.Parties[p.To], p.Amount)
}

func (d *draft) endContract(c *Contract, step *ContractStep) Code {
	step.Refunds = map[string]Credits{}
	for _, role := range c.Offer.Roles() {
		left := c.Escrow[role]
		if left == 0 {
			continue
		}
		if code := d.payFrom(c, ContractPayment{From: role, To: role, Amount: left}); code != OK {
			return code
		}
		step.Refunds[role] = left
	}
	c.Ended, c.Grants, c.Closing = d.now, nil, nil
	if c.Status == ContractActive {
		c.Status = ContractConcluded
	} else {
		c.Status = ContractCancelled
	}
	return OK
}
