package contracts

import (
	"cmp"
	"math"
	"time"
)

// A Preview is what a statement about a contract would do.
type Preview struct {
	// Outcome is the name of the [Code] that would be logged.
	Outcome string `json:"outcome"`
	// Reason is the template's own if it gave one, and else explains a refusal.
	Reason string `json:"reason,omitzero"`
	// Step and Contract, as it would then stand, are set if the outcome is "ok". The
	// index that the statement would get is unknown, and appears as [PreviewIndex].
	Step     *ContractStep `json:"step,omitzero"`
	Contract *Contract     `json:"contract,omitzero"`
	// After is the value for [CallContract.After] that holds the contract still.
	After uint64 `json:"after,omitzero"`
}

// PreviewIndex is an index that no entry has, and that any JSON reader can hold.
const PreviewIndex = math.MaxUint64 >> 11

// Err returns the [*Refusal] that the preview foretells, or nil.
func (p *Preview) Err() error {
	code, known := ParseCode(p.Outcome)
	if known && code == OK {
		return nil
	}
	return &Refusal{Code: cmp.Or(code, CodeUnknownType), Reason: p.Reason}
}

// ContractBody is a statement about a contract: [OpenContract], [JoinContract],
// [CallContract] or [CloseContract].
type ContractBody interface {
	Body
	// ContractID returns the contract's id, given the statement's own index.
	ContractID(index uint64) uint64
}

// ContractID implements [ContractBody].
func (OpenContract) ContractID(index uint64) uint64 { return index }

// ContractID implements [ContractBody].
func (j JoinContract) ContractID(uint64) uint64 { return j.Contract }

// ContractID implements [ContractBody].
func (e CallContract) ContractID(uint64) uint64 { return e.Contract }

// ContractID implements [ContractBody].
func (e CloseContract) ContractID(uint64) uint64 { return e.Contract }

// ParseContractBody reads a statement's "type" and "body". An error is a [*Refusal].
func ParseContractBody(typ string, body []byte) (ContractBody, error) {
	parsed, err := claims{Type: typ, Body: body}.body()
	if err != nil {
		return nil, err
	}
	if about, ok := parsed.(ContractBody); ok {
		return about, nil
	}
	return nil, refusef(CodeMalformed, "a %s statement is not about a contract", typ)
}

// DryRun judges a body as [Rules.Apply] would, with no signature and no effect.
// An error is a [*Refusal] of its shape, a [*VersionError] or [ErrNoEvaluator].
func (r Rules) DryRun(s State, now time.Time, by Caller, body ContractBody) (*Preview, error) {
	if err := body.check(); err != nil {
		return nil, refusef(CodeMalformed, "%s: %v", body.Type(), err)
	}
	h, err := loadHead(s, now)
	if err != nil {
		return nil, err
	}
	d := newDraft(s, h, PreviewIndex)
	d.evaluation = &evaluation{Rules: r}
	id := body.ContractID(d.index)
	before, _ := d.Contract(id)
	code := body.apply(d, by)
	if d.evaluation.missed {
		return nil, ErrNoEvaluator
	}
	if code != OK {
		reason := code.Explain()
		if code.fromTemplate() {
			reason = cmp.Or(d.evaluation.reason, reason)
		}
		return &Preview{Outcome: code.String(), Reason: reason}, nil
	}
	c, _ := d.Contract(id)
	step, _ := load[ContractStep](d, inContractSteps(id)+padded(d.index))
	return &Preview{Outcome: code.String(), Reason: d.evaluation.reason, Step: &step, Contract: &c, After: before.Last}, d.err
}

func (c Code) fromTemplate() bool {
	return c == CodeTemplateRefused || c == CodeTemplateFailed || c == CodeBadPayment || c == CodeBadGrant
}
