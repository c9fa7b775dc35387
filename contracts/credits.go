package contracts

import (
	"cmp"
	"fmt"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// Credits are whole units of account, not money. Only a vote makes them, and
// nothing destroys them.
type Credits int64

// MaxCredits bounds all the credits ever issued. No sum of holdings can therefore
// overflow, and every JSON reader holds each amount exactly.
const MaxCredits Credits = 1<<53 - 1

func checkCredits(what string, amount Credits) error {
	if amount < 0 || amount > MaxCredits {
		return fmt.Errorf("%s must be 0 to %d credits, not %d", what, MaxCredits, amount)
	}
	return nil
}

// An Account holds a member's credits.
type Account struct {
	Member string `json:"member"`
	// Balance is free to spend.
	Balance Credits `json:"balance"`
	// Escrow is what the member has put into agreements and contracts that have
	// neither paid it out nor returned it yet.
	Escrow Credits `json:"escrow"`
	// Issued is all that votes have given the member.
	Issued Credits `json:"issued"`
}

const (
	atSupply   = "supply"   // Credits
	inAccounts = "account " // Account
)

// Account returns a member's account, which is empty until credits reach it.
func (v View) Account(member string) Account {
	a, _ := load[Account](v, inAccounts+member)
	a.Member = member
	return a
}

// Supply returns all credits ever issued: the sum of every balance and escrow.
func (v View) Supply() Credits {
	supply, _ := load[Credits](v, atSupply)
	return supply
}

// Issue makes new credits and gives them to a member.
type Issue struct {
	Member  string  `json:"member"`
	Credits Credits `json:"credits"`
}

func (i *Issue) check() error {
	if i.Credits == 0 {
		return fmt.Errorf("it must issue 1 to %d credits", MaxCredits)
	}
	return cmp.Or(topic.CheckMember(i.Member), checkCredits("the amount", i.Credits))
}

func (i *Issue) enact(d *draft) Code {
	if _, code := d.currentMember(i.Member); code != OK {
		return code
	}
	supply := d.Supply()
	if i.Credits > MaxCredits-supply {
		return CodeTooManyCredits
	}
	a := d.Account(i.Member)
	a.Balance, a.Issued = a.Balance+i.Credits, a.Issued+i.Credits
	d.put(inAccounts+a.Member, a)
	d.put(atSupply, supply+i.Credits)
	return OK
}

// escrow sets some of a member's balance aside. The agreement or contract that
// asks must keep count of its own share of the member's escrow.
func (d *draft) escrow(member string, amount Credits) Code {
	a := d.Account(member)
	if amount < 0 || amount > a.Balance {
		return CodeTooFewCredits
	}
	if amount > 0 {
		a.Balance, a.Escrow = a.Balance-amount, a.Escrow+amount
		d.put(inAccounts+member, a)
	}
	return OK
}

// release moves credits from one member's escrow to the balance of another, which
// is a payment, or to its own, which is a refund. Credits change hands in no other way.
func (d *draft) release(from, to string, amount Credits) Code {
	payer := d.Account(from)
	if amount < 0 || amount > payer.Escrow {
		return CodeTooFewCredits
	}
	if amount > 0 {
		payer.Escrow -= amount
		d.put(inAccounts+from, payer)
		payee := d.Account(to)
		payee.Balance += amount
		d.put(inAccounts+to, payee)
	}
	return OK
}
