package contracts

// Books are what the ledger holds about one agreement, or a page of that.
type Books struct {
	Agreement Agreement        `json:"agreement"`
	Versions  []SignedTerms    `json:"versions,omitempty"`
	History   []AgreementEvent `json:"history,omitempty"`
	Disputes  []Dispute        `json:"disputes,omitempty"`
	Charges   []Charges        `json:"charges,omitempty"`
	// Received are the numbers that the consumer has signed for.
	Received []Range `json:"received,omitempty"`
	// Next is where the next page begins, or zero on the last.
	Next uint64 `json:"next,omitzero"`
}

// Acknowledged counts the deliveries that the consumer has signed for.
func (b Books) Acknowledged() uint64 { return Range{1, MaxCount}.among(b.Received) }

// Extend adds the page that begins at b.Next.
func (b *Books) Extend(page Books) {
	b.Versions, b.History = append(b.Versions, page.Versions...), append(b.History, page.History...)
	b.Disputes, b.Charges = append(b.Disputes, page.Disputes...), append(b.Charges, page.Charges...)
	b.Agreement, b.Received, b.Next = page.Agreement, page.Received, page.Next
}

const (
	// booksPageBytes ends a page. Either party can make the lists as long as it likes.
	booksPageBytes = 1 << 20
	// A place in the books is a list's number, above a count of its items. The lists
	// only grow at their ends, so a place holds between pages.
	placeBits = 48
)

// Books returns a page of an agreement's statement of account. The first is at zero.
func (v View) Books(id, from uint64) (Books, bool) {
	a, exists := v.Agreement(id)
	p := pager{state: v, from: from, room: booksPageBytes}
	b := Books{
		Agreement: a, Received: v.received(id),
		Versions: pageOf[SignedTerms](&p, 0, inVersions(id)), History: pageOf[AgreementEvent](&p, 1, inSteps(id)),
		Disputes: pageOf[Dispute](&p, 2, inDisputes(id)), Charges: pageOf[Charges](&p, 3, inCharges(id)),
	}
	if b.Next = p.next; b.Next == 0 && a.Meter.Current != nil {
		b.Charges = append(b.Charges, *a.Meter.Current)
	}
	return b, exists
}

type pager struct {
	state      State
	from, next uint64
	room       int
}

func pageOf[T any](p *pager, list uint64, prefix string) (items []T) {
	if p.next != 0 || list < p.from>>placeBits {
		return nil
	}
	place := list << placeBits
	for key, value := range p.state.Scan(prefix) {
		if p.room <= 0 {
			p.next = place
			break
		}
		if place >= p.from {
			items, p.room = append(items, decode[T](key, value)), p.room-len(value)
		}
		place++
	}
	return items
}
