package evidence

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// A Summary is what a bundle proves.
type Summary struct {
	Ledger    string    `json:"ledger"`
	Selection Selection `json:"selection"`
	// Entries were all selected, from a log of Size that Validators signed at Signed.
	Entries    int       `json:"entries"`
	Size       uint64    `json:"size"`
	Signed     time.Time `json:"signed"`
	Validators []string  `json:"validators"`
	Keys       int       `json:"keys"`
	Agreements int       `json:"agreements"`
	// Complete is set if the selection is proved to select nothing else of that log,
	// and Final if no later entry can be selected either.
	Complete bool `json:"complete"`
	Final    bool `json:"final"`
}

// Completeness says in plain words whether anything may have been left out.
func (s *Summary) Completeness() string {
	switch {
	case s.Final:
		return "proved: the ledger has no other entry that meets the conditions, and can never have one"
	case s.Complete:
		return "proved up to " + stamp(s.Signed) + ": the ledger then had no other entry that meets the conditions"
	}
	return "NOT proved: that nothing is left out is only the word of the node that was asked, and of whoever made or handled this bundle"
}

// checked is a bundle whose every entry is proved. The report is made from it alone.
type checked struct {
	Summary
	head             receipt.Checkpoint
	stretch          *Range
	entries, context []proved
	keys             map[pki.KeyID]string
	agreements       []agreed
}

type proved struct {
	receipt.Proved
	*entry.Entry
}

type agreed struct {
	*receipt.Agreed
	proved
}

func (b *Bundle) check(dir fs.FS, trust *receipt.Trust) (c *checked, err error) {
	c = &checked{keys: map[pki.KeyID]string{}, stretch: b.Range}
	verifier := receipt.NewVerifier(trust)
	// With the genesis, even a bundle that selects nothing has its checkpoint checked.
	if len(b.Context) == 0 || b.Context[0].Index != 0 {
		return nil, fail(Doctored, "%s does not begin with entry 0", ContextFile)
	}
	if c.context, err = c.prove(b, b.Context, verifier); err != nil {
		return nil, err
	}
	if c.entries, err = c.prove(b, b.Entries, verifier); err != nil {
		return nil, err
	}
	c.Summary = Summary{Ledger: trust.Ledger(), Selection: b.Selection, Entries: len(c.entries), Size: c.head.Size, Signed: c.head.Time}
	if c.Validators, err = b.signers(trust); err != nil {
		return nil, err
	}
	if err := c.readContext(b, verifier); err != nil {
		return nil, err
	}
	selector, err := b.Selection.Selector(c.holder)
	if err != nil {
		return nil, fail(Doctored, "the selection: %v", err)
	}
	for _, e := range c.entries {
		if ok, err := selector.Selects(e.Index, e.Proved.Entry); err != nil {
			return nil, err
		} else if !ok {
			return nil, fail(Doctored, "entry %d does not meet the bundle's own conditions", e.Index)
		}
	}
	if b.Range == nil {
		return c, nil
	}
	return c, c.checkRange(dir, selector)
}

func (b *Bundle) receipt(p receipt.Proved) *receipt.Receipt {
	return &receipt.Receipt{Proved: p, Checkpoint: b.Checkpoint, Handovers: b.Handovers}
}

func (c *checked) prove(b *Bundle, list []receipt.Proved, verifier *receipt.Verifier) ([]proved, error) {
	all := make([]proved, len(list))
	for i, p := range list {
		e, head, err := verifier.Open(b.receipt(p))
		if refusal, ok := errors.AsType[*receipt.Error](err); ok && refusal.Code == receipt.Damaged {
			return nil, fail(Doctored, "entry %d: %s", p.Index, refusal.Detail)
		} else if ok && refusal.Code == receipt.Retired {
			return nil, fail(refusal.Code, "the trust file shows that this bundle's signers have handed over; export it again, or use the trust file of its time")
		} else if err != nil {
			return nil, err
		}
		if i > 0 && p.Index <= list[i-1].Index {
			return nil, fail(Doctored, "entry %d is out of order, or there twice", p.Index)
		}
		all[i], c.head = proved{p, e}, head
	}
	return all, nil
}

func (c *checked) readContext(b *Bundle, verifier *receipt.Verifier) error {
	for _, e := range c.context {
		switch e.Kind {
		case entry.KindKey:
			c.keys[e.Key.Key.ID()] = e.Key.Subject
		case entry.KindAgreement:
			var offer struct {
				Terms strictjson.Raw `json:"terms"`
			}
			_ = strictjson.UnmarshalOpen(bodyOf(e.Agreement.Signatures[0].JWS), &offer) // the verdict names any fault
			verdict := verifier.Verify(receipt.Message{Body: offer.Terms}, b.receipt(e.Proved))
			if verdict.Code != receipt.Verified {
				return fail(verdict.Code, "agreement %d: %s", e.Agreement.ID, verdict.Reason)
			}
			c.agreements = append(c.agreements, agreed{verdict.Agreement, e})
		}
	}
	c.Keys, c.Agreements = len(c.keys), len(c.agreements)
	for _, e := range c.entries {
		if e.Message != nil && e.Standing != entry.Unsigned && e.Standing != entry.UnknownKey {
			if _, err := c.holder(e.Message.Signature.Key); err != nil {
				return err
			}
		}
	}
	return nil
}

// bodyOf returns a statement's body as it was signed, or nil.
func bodyOf(jws string) strictjson.Raw {
	var said struct {
		Body strictjson.Raw `json:"body"`
	}
	if token, err := pki.ParseToken(jws, pki.TypeStatement); err != nil || strictjson.UnmarshalOpen(token.Payload, &said) != nil {
		return nil
	}
	return said.Body
}

func (c *checked) holder(id pki.KeyID) (string, error) {
	subject, ok := c.keys[id]
	if !ok {
		return "", fail(Doctored, "%s lacks the registration of key %s", ContextFile, id)
	}
	return subject, nil
}

// checkRange proves the range, shows that the selection can select nothing outside
// it, and applies the selection to all of it again.
func (c *checked) checkRange(dir fs.FS, s *Selector) error {
	r := c.stretch
	log, ok := tree.FromPeaks(r.From, r.Before)
	if !ok || r.From >= r.To || r.To > c.head.Size {
		return fail(Doctored, "its range is no part of a log of %d entries", c.head.Size)
	}
	f, err := dir.Open(RangeFile)
	if err != nil {
		return err
	}
	defer f.Close()
	var (
		in, buffer  = bufio.NewReaderSize(f, 1<<20), make([]byte, entry.MaxSize)
		first, last time.Time
		listed      = c.entries
		// What the entries show counts only once they are proved.
		finding error
	)
	for index := r.From; index < r.To; index++ {
		encoded, err := readEntry(in, buffer)
		if err != nil {
			return fail(Doctored, "%s breaks off at entry %d: %v", RangeFile, index, err)
		}
		log.Add(0, entry.LeafHash(encoded))
		if _, last = entry.Peek(encoded); index == r.From {
			first = last
		}
		if len(listed) > 0 && listed[0].Index == index {
			listed = listed[1:]
		} else if finding == nil {
			var selected bool
			if selected, finding = s.Selects(index, encoded); selected {
				finding = fail(Incomplete, "entry %d meets the conditions, and is left out", index)
			}
		}
	}
	if _, err := in.ReadByte(); !errors.Is(err, io.EOF) {
		return fail(Doctored, "%s goes on after entry %d", RangeFile, r.To-1)
	}
	if root := log.Root(); !begins(c.head, r.To, root[:], r.Proof) {
		return fail(Doctored, "%s is not entries %d to %d of the log", RangeFile, r.From, r.To-1)
	}
	// The ledger's time never runs backwards, so one entry outside the period closes that end.
	final := s.To != 0 && s.To <= r.To || !s.Until.IsZero() && !last.Before(s.Until)
	switch {
	case finding != nil:
		return finding
	case r.From > s.From && !first.Before(s.Since):
		return fail(Incomplete, "entries before %d could meet the conditions, and are not shown", r.From)
	case !final && r.To < c.head.Size:
		return fail(Incomplete, "entries from %d on could meet the conditions, and are not shown", r.To)
	}
	c.Complete, c.Final = true, final
	return nil
}

func readEntry(r io.Reader, buffer []byte) ([]byte, error) {
	if _, err := io.ReadFull(r, buffer[:2]); err != nil {
		return nil, err
	}
	encoded := buffer[:binary.BigEndian.Uint16(buffer)]
	_, err := io.ReadFull(r, encoded)
	return encoded, err
}
