package server

import (
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

func factsAt(node *chain.Node, index uint64) (chain.Facts, error) {
	for logged, err := range node.Entries(index, index+1) {
		if err != nil {
			return chain.Facts{}, err
		}
		return node.Facts(logged)
	}
	return chain.Facts{}, chain.ErrNotFound
}

func describe(f *chain.Facts) (api.Entry, error) {
	e, err := entry.Parse(f.Bytes)
	if err != nil {
		return api.Entry{}, err
	}
	d := api.Entry{
		Index: f.Index, Kind: f.Kind, Logged: e.Time, Outcome: f.Outcome,
		Observer: f.Observer, Signer: f.Signer, Key: f.Key, Subject: f.Subject, Agreement: f.Agreement,
	}
	switch e.Kind {
	case entry.KindMessage:
		describeMessage(&d, e.Message)
	case entry.KindNotice:
		d.Seen, d.Event, d.Detail = e.Notice.Seen, e.Notice.Event, e.Notice.Detail
		d.Summary = joinSome(": ", d.Event, d.Detail)
	case entry.KindDecision:
		describeDecision(&d, e.Decision)
	case entry.KindStatement:
		d.Type, d.Summary = f.Type, summarise(f)
		d.Body, err = strictjson.Marshal(f.Body)
	case entry.KindAgreement:
		d.Provider, d.Consumer, d.Version = f.Provider, f.Consumer, e.Agreement.Version
		d.Summary = fmt.Sprintf("%s and %s signed version %d of agreement %d", d.Provider, d.Consumer, d.Version, d.Agreement)
	case entry.KindKey:
		d.Summary = fmt.Sprintf("key %s belongs to %s", d.Key, d.Subject)
	case entry.KindGenesis:
		d.Summary = "the ledger " + e.Genesis.Name + " was founded, with " + validatorsOf(e.Genesis.Roster)
	case entry.KindHandover:
		d.Summary = fmt.Sprintf("handover %d, to %s", e.Handover.Number, validatorsOf(e.Handover.Roster))
	case entry.KindSeal:
		d.Summary = "the outgoing validators signed the handover"
	}
	return d, err
}

func describeMessage(d *api.Entry, m *entry.Message) {
	d.Summary = fmt.Sprintf("%d bytes on %s", m.Size, m.Topic)
	d.Seen, d.Topic, d.Digest, d.Size, d.Standing = m.Seen, m.Topic, m.Digest, m.Size, d.Outcome
	d.BrokerUser, d.Vhost, d.Queue, d.Delivery, d.Redelivered = m.BrokerUser, m.Vhost, m.Queue, m.Delivery, m.Redelivered
	d.Conversation, d.DataType, d.Number = m.Conversation, m.DataType, m.Number
	if m.Signature != nil {
		d.Run, d.Seq, d.Checked = m.Signature.Run, m.Signature.Seq, m.Checked.String()
	}
	if m.Checked == entry.CheckedFalse {
		d.Summary += ", with a signature that the observer found false"
	}
	if m.DerivedFrom != nil {
		d.DerivedFrom = *m.DerivedFrom
	}
	if m.Canonical != nil {
		d.Canonical = *m.Canonical
	}
	if m.Keyed != nil {
		d.Secret = m.Keyed.Secret.String()
	}
}

func describeDecision(d *api.Entry, c *entry.Decision) {
	d.Seen, d.Decision = c.First, &api.LoggedDecision{
		First: c.First, Last: c.Last, Count: c.Count, Action: c.Action, Kind: c.Kind, Resource: c.Resource,
		Permit: c.Permit, Code: c.Code, Reason: c.Reason, Contract: c.Contract, Policy: c.Policy,
	}
	may, times := "may not", ""
	if c.Permit {
		may = "may"
	}
	if c.Count > 1 {
		times = fmt.Sprintf("(asked %d times)", c.Count)
	}
	d.Summary = joinSome(": ", joinSome(" ", c.Subject, may, c.Action, c.Kind, c.Resource, times), c.Reason)
}

// summarise names a statement's type and what it is about.
func summarise(f *chain.Facts) string {
	about := f.Subject
	switch body := f.Body.(type) {
	case contracts.LogBatch:
		about = fmt.Sprint("of ", body.Count)
	case contracts.RotateKey, contracts.RevokeKey:
		about = f.About.String()
	case contracts.Vote:
		if about = fmt.Sprint("against proposal ", body.Proposal); body.Approve {
			about = fmt.Sprint("for proposal ", body.Proposal)
		}
	case contracts.ContractBody:
		about = fmt.Sprintf("(contract %d)", body.ContractID(f.Index))
	case contracts.AssetBody:
		about = body.AssetID()
	case contracts.CatalogueBody:
		about = summariseCatalogue(body)
	}
	if f.Agreement != 0 {
		about = joinSome(" ", about, fmt.Sprintf("(agreement %d)", f.Agreement))
	}
	refusal := ""
	if code, _ := contracts.ParseCode(f.Outcome); code != contracts.OK {
		refusal = "refused: " + code.Explain()
	}
	return joinSome(", ", joinSome(" ", f.Type, about), refusal)
}

func summariseCatalogue(said contracts.CatalogueBody) string {
	var what string
	switch body := said.(type) {
	case contracts.PublishListing:
		what = joinSome(" in ", string(body.Kind), body.Market)
	case contracts.SetMarket:
		if what = string(body.Kind); body.Close {
			what = "closed"
		}
	case contracts.SetParticipant:
		if what = body.Member + " out"; body.In {
			what = body.Member + " in"
		}
	case contracts.RelateTerms:
		what = fmt.Sprintf("%d to add, %d to remove", len(body.Add), len(body.Remove))
	default:
		return said.About()
	}
	return joinSome(" ", said.About(), "("+what+")")
}

func validatorsOf(r entry.Roster) string {
	var names []string
	for _, v := range r.Validators() {
		names = append(names, v.Name)
	}
	return "validation by " + strings.Join(names, ", ")
}

// joinSome joins the parts that are not empty.
func joinSome(separator string, parts ...string) string {
	var some []string
	for _, part := range parts {
		if part != "" {
			some = append(some, part)
		}
	}
	return strings.Join(some, separator)
}
