// Package cxl reads and writes agent messages in CXL, a JSON form of FIPA ACL:
//
//	{
//	  "act": "cfp",
//	  "sender": {"name": "factory/buyer", "addresses": ["factory/agents/buyer"]},
//	  "receiver": [{"name": "recycler/seller"}],
//	  "protocol": "fipa-contract-net",
//	  "content": {"scrap": "steel", "tonnes": 12},
//	  "conversation-id": "scrap-2041",
//	  "reply-by": "2030-01-02T15:04:05Z"
//	}
//
// Only act is required, and no members but those of [Message] are allowed. The
// sender is whatever the message says: only a signature shows who sent it.
package cxl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// MaxSize is the most bytes that a message may have.
const MaxSize = 16 << 20

// MaxItems is the most members and elements that a message may have beyond the
// first of each object and list. Each costs far more memory than it has bytes.
const MaxItems = 1 << 16

// An Act is what a message does: one of FIPA's performatives.
type Act string

// The 22 acts of the FIPA communicative act library.
const (
	AcceptProposal  Act = "accept-proposal"
	Agree           Act = "agree"
	Cancel          Act = "cancel"
	CallForProposal Act = "cfp"
	Confirm         Act = "confirm"
	Disconfirm      Act = "disconfirm"
	Failure         Act = "failure"
	Inform          Act = "inform"
	InformIf        Act = "inform-if"
	InformRef       Act = "inform-ref"
	NotUnderstood   Act = "not-understood"
	Propagate       Act = "propagate"
	Propose         Act = "propose"
	Proxy           Act = "proxy"
	QueryIf         Act = "query-if"
	QueryRef        Act = "query-ref"
	Refuse          Act = "refuse"
	RejectProposal  Act = "reject-proposal"
	Request         Act = "request"
	RequestWhen     Act = "request-when"
	RequestWhenever Act = "request-whenever"
	Subscribe       Act = "subscribe"
)

var acts = []Act{
	AcceptProposal, Agree, Cancel, CallForProposal, Confirm, Disconfirm, Failure, Inform,
	InformIf, InformRef, NotUnderstood, Propagate, Propose, Proxy, QueryIf, QueryRef,
	Refuse, RejectProposal, Request, RequestWhen, RequestWhenever, Subscribe,
}

// An Agent is a party to a conversation.
type Agent struct {
	Name string `json:"name"`
	// Addresses say where the agent can be reached, best first.
	Addresses []string `json:"addresses,omitzero"`
	// UserDefined is any JSON value.
	UserDefined json.RawMessage `json:"user-defined,omitzero"`
}

// A Message is one turn in a conversation between agents.
type Message struct {
	Act      Act     `json:"act"`
	Sender   *Agent  `json:"sender,omitzero"`
	Receiver []Agent `json:"receiver,omitzero"`
	// ReplyTo is where answers go, if not to the sender.
	ReplyTo  *Agent   `json:"reply-to,omitzero"`
	Language string   `json:"language,omitzero"`
	Encoding string   `json:"encoding,omitzero"`
	Ontology []string `json:"ontology,omitzero"`
	Protocol string   `json:"protocol,omitzero"`
	// Content is any JSON value.
	Content        json.RawMessage `json:"content,omitzero"`
	ConversationID string          `json:"conversation-id,omitzero"`
	ReplyWith      string          `json:"reply-with,omitzero"`
	InReplyTo      string          `json:"in-reply-to,omitzero"`
	// ReplyBy is written as RFC 3339 has it.
	ReplyBy time.Time `json:"reply-by,omitzero"`
}

var byteOrderMark = []byte("\xef\xbb\xbf")

// Parse reads and validates a message. Unknown and repeated members are
// refused. As in FIPA ACL, the act may be in any case.
func Parse(data []byte) (*Message, error) {
	if err := checkSize(data); err != nil {
		return nil, err
	}
	var m Message
	if err := strictjson.Unmarshal(bytes.TrimPrefix(data, byteOrderMark), &m); err != nil {
		return nil, fmt.Errorf("not a CXL message: %w", err)
	}
	if lower := Act(strings.ToLower(string(m.Act))); len(lower) == len(m.Act) {
		m.Act = lower
	}
	if err := m.Validate(); err != nil {
		return nil, err
	}
	return &m, nil
}

// Marshal validates the message and returns its JSON.
func (m *Message) Marshal() ([]byte, error) {
	if err := m.Validate(); err != nil {
		return nil, err
	}
	data, err := strictjson.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("writing a CXL message: %w", err)
	}
	if err := checkSize(data); err != nil {
		return nil, err
	}
	return data, nil
}

func checkSize(data []byte) error {
	if len(data) > MaxSize {
		return fmt.Errorf("the CXL message has %d bytes; the limit is %d", len(data), MaxSize)
	}
	if n := countCommas(data); n > MaxItems {
		return fmt.Errorf("the CXL message has %d members and elements; the limit is %d, so put bulk data in a string", n, MaxItems)
	}
	return nil
}

// countCommas counts those outside strings.
func countCommas(data []byte) (n int) {
	for i, quoted := 0, false; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case c == ',' && !quoted:
			n++
		}
	}
	return n
}

// Validate reports what keeps m from being a CXL message.
func (m *Message) Validate() error {
	if m.Act == "" {
		return errors.New("the CXL message has no act")
	}
	if !slices.Contains(acts, m.Act) {
		return fmt.Errorf("act %.40q is not a FIPA performative; use one of %v", m.Act, acts)
	}
	faults := []error{m.Sender.check("sender"), m.ReplyTo.check("reply-to")}
	for i := range m.Receiver {
		if err := m.Receiver[i].check(fmt.Sprintf("receiver %d", i+1)); err != nil {
			faults = append(faults, err)
			break
		}
	}
	if slices.Contains(m.Ontology, "") {
		faults = append(faults, errors.New("the ontology list holds an empty name"))
	}
	return errors.Join(faults...)
}

func (a *Agent) check(role string) error {
	switch {
	case a == nil:
		return nil
	case a.Name == "":
		return fmt.Errorf("the agent in %s has no name", role)
	case slices.Contains(a.Addresses, ""):
		return fmt.Errorf("the agent in %s has an empty address", role)
	}
	return nil
}

// Reply returns an answer to m, without content: addressed to whoever m asks
// for, in the same conversation, protocol and language.
func (m *Message) Reply(act Act, from Agent) *Message {
	reply := &Message{
		Act: act, Sender: &from,
		Language: m.Language, Encoding: m.Encoding, Ontology: slices.Clone(m.Ontology), Protocol: m.Protocol,
		ConversationID: m.ConversationID, InReplyTo: m.ReplyWith,
	}
	switch {
	case m.ReplyTo != nil:
		reply.Receiver = []Agent{*m.ReplyTo}
	case m.Sender != nil:
		reply.Receiver = []Agent{*m.Sender}
	}
	return reply
}
