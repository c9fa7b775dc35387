package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/cmd/foil/internal/fleet"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// importWorkers is how many subjects are in flight, and so share a block.
const importWorkers = 32

// What became of a row.
const (
	rowReady      = "ready"
	rowRegistered = "registered"
	rowUpdated    = "updated" // Its roles or scope.
	rowUnchanged  = "unchanged"
	rowInvalid    = "invalid"
	rowRefused    = "refused"
	rowNoAnswer   = "no-answer"
)

type keyImportCmd struct {
	Generate string `placeholder:"DIR" help:"For a row with no key, use DIR/SUBJECT.key, and make it if it is missing."`
	Member   string `placeholder:"MEMBER" help:"Read a bare name such as press-7 as MEMBER/press-7."`
	DryRun   bool   `help:"Show how each row is read. Nothing is written and no node is asked."`
	File     string `arg:"" help:"The CSV file, or - for the standard input."`
}

func (*keyImportCmd) Help() string {
	return `The columns are subject and key, and optionally proof, purposes, not_before, not_after, roles and scope. A key is a file named relative to the CSV (a private key, or a request from "foil key prove"), the text of a request, or "none" for a device without one.

Each row gets a result, and a bad row stops no other. Running it again changes only what is not yet as the file says.

Example:

	foil key import --dry-run fleet.csv
	foil key import --generate keys fleet.csv`
}

// An importRow is a row as it was understood, and what became of it.
type importRow struct {
	Line      int                 `json:"line"`
	Subject   string              `json:"subject"`
	Result    string              `json:"result"`
	ID        pki.KeyID           `json:"id,omitzero"`
	Purposes  []contracts.Purpose `json:"purposes,omitempty"`
	NotBefore time.Time           `json:"not_before,omitzero"`
	NotAfter  time.Time           `json:"not_after,omitzero"`
	Roles     []string            `json:"roles,omitempty"`
	Scope     []string            `json:"scope,omitempty"`
	Code      string              `json:"code,omitzero"`
	Error     string              `json:"error,omitzero"`

	key contracts.ProvenKey // Zero for a subject without one.
}

func (r *importRow) fail(err error) {
	r.Code, r.Error = codeOf(err), err.Error()
	r.Result = map[int]string{statusNo: rowRefused, statusUsage: rowInvalid, statusNoAnswer: rowNoAnswer}[statusOf(err)]
}

func (c *keyImportCmd) Run(a *app) error {
	if c.Member != "" {
		if err := topic.CheckMember(c.Member); err != nil {
			return fmt.Errorf("--member: %w", err)
		}
	}
	data, err := a.read(c.File, fleet.MaxSize)
	if err != nil {
		return err
	}
	table, err := fleet.Parse(data)
	if err != nil {
		return inFile(c.File, err)
	}
	if len(table.Ignored) > 0 {
		a.sayf("ignoring the columns: %s", strings.Join(table.Ignored, ", "))
	}
	trust, err := a.trust()
	if err != nil {
		return err
	}
	var im *importer
	if !c.DryRun {
		if im, err = newImporter(a); err != nil {
			return err
		}
	}
	rows := newImportPlan(a, c, trust.Ledger()).prepare(table.Rows)
	if im != nil {
		im.applyAll(rows)
	}
	return reportImport(a, rows)
}

// An importer brings the ledger into line with rows.
type importer struct {
	app    *app
	client *api.Client
	member string
	// listed are the subjects that a node knew at the start. It only spares lookups.
	listed map[string]bool
}

func newImporter(a *app) (*importer, error) {
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	self, err := client.Self(a.context())
	if err != nil {
		return nil, err
	}
	if !self.Admin {
		return nil, &contracts.Refusal{Code: contracts.CodeNotAdmin}
	}
	subjects, err := readSubjects(a, client, self.Member)
	if err != nil {
		return nil, err
	}
	im := &importer{app: a, client: client, member: self.Member, listed: map[string]bool{}}
	for _, s := range subjects {
		im.listed[s.Name] = true
	}
	return im, nil
}

// applyAll takes subjects side by side, and each one's rows in order.
func (im *importer) applyAll(rows []*importRow) {
	bySubject := map[string][]*importRow{}
	queue := make(chan string, len(rows))
	for _, row := range rows {
		if row.Result != rowReady {
			continue
		}
		if bySubject[row.Subject] = append(bySubject[row.Subject], row); len(bySubject[row.Subject]) == 1 {
			queue <- row.Subject
		}
	}
	close(queue)
	// Once the ledger stops answering, no other row waits to find out the same.
	ctx, stop := context.WithCancel(im.app.context())
	defer stop()
	say := im.app.occasionally()
	var workers sync.WaitGroup
	for range importWorkers {
		workers.Go(func() {
			for name := range queue {
				if !im.applySubject(ctx, bySubject[name]) {
					stop()
				}
				if left := len(queue); left > 0 {
					say("%s to go", counted(left, "subject"))
				}
			}
		})
	}
	workers.Wait()
}

// applySubject reports whether the ledger answered.
func (im *importer) applySubject(ctx context.Context, rows []*importRow) bool {
	answered := true
	for _, row := range rows {
		err := im.apply(ctx, row)
		if errors.Is(err, context.Canceled) {
			err = withStatus(statusNoAnswer, errors.New("the import was stopped; run it again"))
		}
		if err != nil {
			row.fail(err)
		}
		answered = answered && row.Result != rowNoAnswer
	}
	return answered
}

// apply sets the scope first, so that the key is never good without it. Nothing
// proves what a subject's roles and scope are now, so it always sends those that
// the row gives, and the rules say whether they changed.
func (im *importer) apply(ctx context.Context, row *importRow) error {
	if topic.Owner(row.Subject) != im.member {
		reason := fmt.Sprintf("you are an admin of %s, whose subjects begin with %[1]s/", im.member)
		if !strings.Contains(row.Subject, "/") {
			reason += "; --member " + im.member + " adds that"
		}
		return &contracts.Refusal{Code: contracts.CodeOtherMember, Reason: reason}
	}
	register, err := im.needsRegistering(ctx, row)
	if err != nil {
		return err
	}
	row.Result = rowUnchanged
	if row.Roles != nil || row.Scope != nil || row.key.Key == nil {
		set := contracts.SetSubject{Subject: row.Subject, Roles: row.Roles, Scope: row.Scope}
		if err := im.submit(ctx, row, set, contracts.CodeNoChange, rowUpdated); err != nil {
			return err
		}
	}
	if !register {
		return nil
	}
	return im.submit(ctx, row, contracts.RegisterKey{
		Subject: row.Subject, Key: row.key.Key, Proof: row.key.Proof, Purposes: row.Purposes, NotBefore: row.NotBefore, NotAfter: row.NotAfter,
	}, contracts.CodeAlreadyRegistered, rowRegistered)
}

// submit gives the row a result, unless the ledger logs that there was nothing to do.
func (im *importer) submit(ctx context.Context, row *importRow, body contracts.Body, nothingToDo contracts.Code, result string) error {
	ack, err := im.client.Submit(ctx, body)
	same, err := alreadySo(ack, err, nothingToDo)
	if err == nil && !same {
		row.Result = result
	}
	return err
}

// needsRegistering looks before a write, since even a refused statement is logged
// for ever. A row counts as done only if its very registration is proved.
func (im *importer) needsRegistering(ctx context.Context, row *importRow) (bool, error) {
	// A new subject has no keys, and only asking every node shows that one is absent.
	if row.key.Key == nil || !im.listed[row.Subject] {
		return row.key.Key != nil, nil
	}
	known, err := im.client.Key(ctx, row.ID)
	switch {
	case errors.Is(err, api.ErrNotFound):
		return true, nil
	case err != nil:
		return false, err
	case known.Subject != row.Subject:
		return false, &contracts.Refusal{Code: contracts.CodeKeyTaken, Reason: "the key belongs to " + known.Subject + " for ever; make a new key"}
	case known.Revoked != nil || known.ReplacedBy != nil:
		return false, &contracts.Refusal{Code: contracts.CodeKeyRetired}
	case !row.hasTerms(known.Purposes, known.NotBefore, known.NotAfter):
		return false, &contracts.Refusal{Code: contracts.CodeOtherTerms}
	}
	body, err := registeredBy(ctx, im.client, known)
	logged, ok := body.(contracts.RegisterKey)
	return !ok || !row.hasTerms(logged.Purposes, logged.NotBefore, logged.NotAfter), err
}

func (r *importRow) hasTerms(purposes []contracts.Purpose, notBefore, notAfter time.Time) bool {
	return slices.Equal(purposes, r.Purposes) && notBefore.Equal(r.NotBefore) && notAfter.Equal(r.NotAfter)
}

func reportImport(a *app, rows []*importRow) (err error) {
	counts := map[string]int{}
	var cells [][]string
	for _, r := range rows {
		counts[r.Result]++
		id := ""
		if r.ID != (pki.KeyID{}) {
			id = r.ID.String()
		}
		cells = append(cells, []string{fmt.Sprint(r.Line), r.Subject, r.Result, id, r.detail()})
	}
	if a.JSON {
		err = a.printJSON(map[string]any{"rows": rows, "counts": counts})
	} else {
		err = a.table([]string{"LINE", "SUBJECT", "RESULT", "KEY", "DETAIL"}, cells)
	}
	var summary []string
	for _, result := range []string{rowReady, rowRegistered, rowUpdated, rowUnchanged, rowInvalid, rowRefused, rowNoAnswer} {
		if counts[result] > 0 {
			summary = append(summary, fmt.Sprintf("%d %s", counts[result], result))
		}
	}
	a.sayf("%s: %s", counted(len(rows), "row"), strings.Join(summary, ", "))
	switch {
	case err != nil:
		return err
	case counts[rowNoAnswer] > 0:
		return withStatus(statusNoAnswer, nil)
	case counts[rowInvalid]+counts[rowRefused] > 0:
		return errNo
	}
	return nil
}

// detail is the row's fault, or else its terms as they were read.
func (r *importRow) detail() string {
	if r.Error != "" {
		return r.Error
	}
	var terms []string
	for _, term := range [][2]string{
		{"for", joinPurposes(r.Purposes)}, {"from", stamp(r.NotBefore)}, {"until", stamp(r.NotAfter)},
		{"roles", strings.Join(r.Roles, ",")}, {"scope", strings.Join(r.Scope, ",")},
	} {
		if term[1] != "" {
			terms = append(terms, term[0]+" "+term[1])
		}
	}
	return strings.Join(terms, "; ")
}
