package console_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/api/server/internal/console"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/oidctest"
	"github.com/counterfoil/counterfoil/networks"
)

// markup is one level of a topic, and also HTML and a line for a shell.
const markup = `<img src=x onerror=alert(1)><b>"'&amp;$(id)`

func TestWalks(t *testing.T) {
	b, provider := openTab(t), oidctest.Start(t)
	s := newStory(t, 1, markup, func(c *networks.Config) {
		c.Console = networks.ConsoleConfig{URL: "http://" + c.API.Listen, OIDC: []server.OpenIDProvider{provider.Config(t, "auditor")}}
	})
	t.Run("auditor", func(t *testing.T) { s.walkAsAuditor(b.in(t)) })
	t.Run("every page", func(t *testing.T) { s.visitEveryPage(b.in(t)) })
	t.Run("verifying", func(t *testing.T) { s.walkVerifying(b.in(t)) })
	t.Run("forked trust", func(t *testing.T) { checkForkedTrust(b.in(t)) })
	t.Run("stakeholder", func(t *testing.T) { s.walkAsStakeholder(b.in(t)) })
	t.Run("catalogue", func(t *testing.T) { s.walkTheCatalogue(b.in(t)) })
	t.Run("states", func(t *testing.T) { s.compareAgreementStates(b.in(t)) })
	t.Run("commands", func(t *testing.T) { s.runShownCommands(b.in(t)) })
	t.Run("quoting", func(t *testing.T) { checkQuoting(b.in(t)) })
	t.Run("dates", func(t *testing.T) { checkDates(b.in(t)) })
	t.Run("sessions", func(t *testing.T) { s.walkSessions(b.in(t), provider) })
	t.Run("faulty node", func(t *testing.T) { s.walkAtAFaultyNode(b.in(t)) })
}

// walkAsAuditor uses only the keyboard.
func (s *story) walkAsAuditor(b *tab) {
	b.visit(s.link(s.Admin("auditor")))
	b.see("Overview", "Auditor: sees everything", "Healthy", "1 of 1", "Signed, key good 248")
	if address := eval[string](b, "location.href"); strings.Contains(address, "sign-in") {
		b.t.Errorf("the secret stays in the address: %s", address)
	}

	// What did this member send on that topic?
	b.press("Search")
	b.see("Newest first")
	b.fill("member", "factory")
	b.fill("topic", s.topic+"\r")
	b.see("foil query --topic 'factory/bins/<img", "50 rows so far", s.topic)
	b.press("Show more")
	b.see("100 rows so far")
	b.press("Counts over time")
	b.see("Entries 248")
	b.fill("until", "2020-03-31\r")
	b.see("No entry matches", "--until 2020-03-31T00:00:00Z")
	b.fill("until", "03/04/2026\r")
	b.await(`document.activeElement.validationMessage.includes("year first")`)
	b.fill("until", "9999-1")
	b.fill("topic", "factory/#/x\r")
	b.see("Try again")

	// Which agreement allowed it, and what was it made from?
	// KeyEvent would type the character even though the page cancels the key.
	must(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"}))
	b.do(chromedp.KeyEvent(fmt.Sprint(s.delivery, "\r")))
	b.see("Proved in this browser", s.topic, "as delivery 1", fmt.Sprint("Made from entry ", s.source), s.Trust().Fingerprint()[:8])
	saved := must(receipt.Parse(must(os.ReadFile(b.download("Download receipt", fmt.Sprint(s.delivery, ".receipt"))))))
	if _, _, err := receipt.Open(saved, s.Trust()); err != nil || saved.Index != s.delivery {
		b.t.Errorf("the saved receipt is of entry %d: %v", saved.Index, err)
	}
	b.press(fmt.Sprint("entry ", s.source))
	b.see(fmt.Sprint("Became entry ", s.delivery), "Round at "+markup, "factory/press-7")
	b.seeNo("compromised")
	b.do(chromedp.NavigateBack())
	b.press(fmt.Sprint("agreement ", s.active))
	b.see("Timeline", s.terms.Purpose, "Active")
	b.seeNo("What you can do")
	b.press("Proof of both signatures")
	b.see("Signatures", "Proved in this browser")

	// Is anything missing, who was turned away, and what became of the keys?
	b.press("Gaps")
	b.see("3 missing", "41–43", "The queue for "+markup)
	b.press("Decisions")
	b.see("no agreement lets carrier read "+s.topic, "3 times", "Permitted")
	b.open("decisions?outcome=deny")
	b.seeNo("lets recycler read")
	b.press("Members")
	b.press("factory")
	b.press("factory/scale-2")
	b.see("Compromised", "Lost near "+markup)
	b.open(fmt.Sprint("entries/", s.suspect))
	b.see("Do not rely on the message", "Key good when logged")
	b.press("Policies")
	b.press("opening-hours")
	b.see(">= 20", "# For "+markup, "In force")
	b.press("Version 1")
	b.see(">= 18", "Replaced")
}

func (s *story) visitEveryPage(b *tab) {
	b.visit(s.link(s.Admin("factory")))
	b.do(chromedp.EmulateViewport(360, 700))
	defer b.do(chromedp.EmulateViewport(1280, 800))
	for _, page := range s.pages() {
		b.open(page[1])
		b.seeNo("undefined", "NaN", "[object", "Try again", "Not found")
		for fault, expression := range map[string]string{
			"has elements made from users' text": `document.querySelector("img, b") !== null`,
			"is wider than a narrow screen":      `document.documentElement.scrollWidth > innerWidth`,
			"has a control without a name":       `[...document.querySelectorAll("input, select")].some((e) => !e.labels.length && !e.ariaLabel)`,
			"did not take the keyboard's focus":  `document.activeElement.tagName !== "H1"`,
		} {
			if eval[bool](b, expression) {
				b.t.Errorf("%s %s", page[0], fault)
			}
		}
	}
	b.press("Menu")
	b.press("Reputation")
	b.press("factory")
	b.see("Complete and on time at " + markup)
	for _, missing := range []string{"nowhere", "entries/99999", "entries/x", "members/" + url.PathEscape(markup), "keys/..", "agreements/1"} {
		b.open(missing)
		b.see("Not found")
	}
	b.provoked.Store(true)
	if eval[bool](b, `try { document.body.innerHTML = "<b>"; true } catch { false }`) {
		b.t.Error("the browser lets a script set markup")
	}
}

func (s *story) walkVerifying(b *tab) {
	proof := must(s.as("factory").ReceiptAt(b.t.Context(), s.source)).Marshal()
	b.visit(s.link(s.Admin("recycler")))
	b.press("Verify")
	b.see("From this node", s.Trust().Fingerprint()[56:])
	b.drop(map[string][]byte{markup: s.message, "r": proof})
	b.see("factory/press-7 signed it for "+s.topic, "Verified", markup)
	b.drop(map[string][]byte{"edited": append(slices.Clone(s.message), '\n')})
	b.see("only by an added final newline")
	b.seeNo("Verified")

	// A file that is slow to read must not end up beside the verdict on the one before.
	b.drop(map[string][]byte{"m": s.message})
	b.see("Verified")
	eval[bool](b, `File.prototype.arrayBuffer = function () {
		delete File.prototype.arrayBuffer;
		return new Promise((resolve) => (window.finishReading = () => !resolve(this.arrayBuffer())));
	}; true`)
	b.drop(map[string][]byte{"slow": []byte("another message")})
	b.await(`window.finishReading && document.getElementsByName("topic")[0].dispatchEvent(new Event("input"))`)
	eval[bool](b, `new Promise((resolve) => setTimeout(resolve, 300)).then(finishReading)`)
	b.see("slow", "Receipt for other bytes")
	b.seeNo("Verified")

	b.choose("receipt", writeFile(b.t, "cut.receipt", proof[:100]))
	b.see("No verdict", "cut.receipt cannot be read")

	// Evidence that brings its own trust file is not taken quietly.
	b.drop(map[string][]byte{"m": frozen("reading.jws"), "r": frozen("good.receipt")})
	b.see("Another ledger")
	b.drop(map[string][]byte{"t": frozen("genesis.trust")})
	b.see("Verified", "Your trust file is for another ledger", "128df194")
	b.drop(map[string][]byte{"m": frozen("reading.json"), "r": frozen("detached.receipt"), "s": frozen("reading.sig")})
	b.see("Verified")
	b.press("Signature, secret, topic or digest")
	b.fill("topic", "factory.other")
	b.see("but it arrived on factory/other")

	b.open("verify")
	b.drop(map[string][]byte{"forged": s.forged})
	b.press("Ask this node for it")
	b.see("Key compromised when logged", "key-compromised")
	b.seeNo("Verified")

	b.visit("file://" + b.download("Save as one offline file", "verify.html"))
	b.see("Saved with this page", s.Trust().Fingerprint()[56:])
	b.choose("files", writeFile(b.t, "m", s.message), writeFile(b.t, "r", proof))
	b.see("factory/press-7 signed it for "+s.topic, "Verified")
	if n := eval[int](b, `performance.getEntriesByType("resource").length`); n > 0 {
		b.t.Errorf("the offline page loaded %d other files", n)
	}

	// A stranger gets the same page, with nothing of this ledger in it.
	b.visit(s.URLs()[0] + "/console/verify.html")
	b.see("No trust file yet")
	b.drop(map[string][]byte{"m": frozen("reading.jws"), "r": frozen("keyed.receipt"), "t": frozen("genesis.trust")})
	b.see("Secret needed")
	b.drop(map[string][]byte{"s": frozen("keyed.secret")})
	b.see("Verified")
}

// checkForkedTrust has a retired validator hand over a second time. Its trust file has the true fingerprint.
func checkForkedTrust(b *tab) {
	founding := newForge()
	history := func(successor string) (trust, proof []byte) {
		f := founding.handOver(successor, founding.handoverEntry(successor))
		f = f.with(messageEntry(entry.Sighting(pressTopic, []byte(reading), "", founded)))
		return must(f.trust.Extend(f.handovers)).Marshal(), f.receipt().Marshal()
	}
	trust, proof := history("mill")
	page := httptest.NewRecorder()
	console.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/verify.html", nil))
	saved := strings.Replace(page.Body.String(), `content=""`, fmt.Sprintf("content=%q", base64.StdEncoding.EncodeToString(trust)), 1)
	b.visit("file://" + writeFile(b.t, "verify.html", []byte(saved)))
	b.drop(map[string][]byte{"m": []byte(reading), "r": proof, "t": trust})
	b.see("Logged but unsigned")

	trust, proof = history("thief")
	b.drop(map[string][]byte{"r": proof, "t": trust})
	b.see("No verdict", "One of the two is forged")
	b.drop(map[string][]byte{"t": founding.trust.Marshal()})
	b.see("it still believes retired ones")
}

func (s *story) walkAsStakeholder(b *tab) {
	ctx := b.t.Context()
	b.visit(s.link(s.Admin("recycler")))
	b.see("Waiting for recycler", "Sees what recycler is party to", "Vote: Certify carrier")
	b.press("Terms from carrier: Arrival times of vans")
	offer := must(s.as("recycler").Agreement(ctx, s.offer))
	b.see(fmt.Sprintf("foil agreement accept %d --hash %x", s.offer, offer.Terms.Hash()), "Offered", "1 credit a message")
	must(s.as("recycler").Accept(ctx, s.offer, offer.Terms, 0))
	b.do(chromedp.Reload())
	b.see("Active", fmt.Sprint("foil agreement terminate ", s.offer))
	b.seeNo("foil agreement accept")

	b.press("Agreements")
	b.see("120 of 500", "Terminated", "7,000")
	b.press(s.terms.Purpose)
	b.see("of a quota of 500", "760", "0 paid out, 240 still held", "Acknowledged\n100", "Offered", "Accepted")
	amended := s.terms
	amended.Prices, amended.Purpose = map[string]contracts.Credits{"fill": 1}, "Cheaper at "+markup+" \u00e9"
	s.submit("factory", contracts.Amend{Agreement: s.active, Terms: amended})
	b.do(chromedp.Reload())
	b.see("Amendment proposed by factory", fmt.Sprintf("foil agreement accept %d --hash %x", s.active, amended.Hash()))

	b.press("Proposals")
	b.press("Certify carrier")
	b.see(fmt.Sprintf("foil vote %d yes", s.ballot), "For collections at "+markup, "1 of the 3 needed")

	// It sees the deliveries to it, and not the readings that they were made from.
	b.open(fmt.Sprint("entries/", s.delivery))
	b.see("Made from a message that you cannot see")
	b.open(fmt.Sprint("entries/", s.source))
	b.see("Not yours to see")
	b.seeNo(s.topic)
	b.open("search?topic=factory/scale-2/weight")
	b.see("No entry matches", "You see only what recycler is party to")
}

// compareAgreementStates holds the one rule that the pages repeat to the ledger's own.
func (s *story) compareAgreementStates(b *tab) {
	now := time.Now().UTC().Truncate(time.Second)
	past, future := now.Add(-time.Hour), now.Add(time.Hour)
	changes := []func(*contracts.Agreement){
		func(a *contracts.Agreement) { a.Version = 1 },
		func(a *contracts.Agreement) { a.Pending = &contracts.Pending{By: "a"} },
		func(a *contracts.Agreement) { a.Pending = &contracts.Pending{By: "b"} },
		func(a *contracts.Agreement) { a.Pending = &contracts.Pending{By: "a", Requested: 1} },
		func(a *contracts.Agreement) { a.Terms.Until, a.Expires = now, now },
		func(a *contracts.Agreement) { a.Terminates = past },
		func(a *contracts.Agreement) { a.Terminates = future },
		func(a *contracts.Agreement) { a.Starts = future },
		func(a *contracts.Agreement) { a.Closed = past },
		func(a *contracts.Agreement) { a.SuspendedBy = []string{"a"} },
		func(a *contracts.Agreement) { a.Meter.Exhausted = past },
	}
	all := make([]contracts.Agreement, 1<<len(changes))
	for i := range all {
		all[i] = contracts.Agreement{Provider: "a", Consumer: "b", Dropped: contracts.AgreementRejected}
		for bit, change := range changes {
			if i>>bit&1 != 0 {
				change(&all[i])
			}
		}
	}
	b.visit(s.URLs()[0] + "/console/")
	got := eval[[]string](b, script(`import("./model.js").then((m) => %s.map((a, now) => (now = %s,
		[m.agreementState(a, now), m.isOver(a, now), m.awaits(a, "a", now), m.awaits(a, "b", now)].join(" "))))`, all, now.UnixMilli()))
	for i, a := range all {
		over := a.Over(now)
		if want := fmt.Sprintf("%s %t %t %t", a.StateAt(now), over, !over && a.Awaits() == "a", !over && a.Awaits() == "b"); got[i] != want {
			b.t.Fatalf("with the changes %b: got %q, want %q", i, got[i], want)
		}
	}
}

func checkDates(b *tab) {
	for typed, want := range map[string]string{
		"2026-03": "2026-03-01T00:00:00Z", " 2026/3/4 ": "2026-03-04T00:00:00Z", "2026.03.04 8:05": "2026-03-04T08:05:00Z",
		"2026-03-04 08:05:09 UTC": "2026-03-04T08:05:09Z", "2026-03-04t00:30:00.25+01:00": "2026-03-03T23:30:00.250Z", "2028-02-29": "2028-02-29T00:00:00Z",
		"2026-02-29": "", "2026-13-01": "", "2026-03-04 24:00": "", "03/04/2026": "", "2026-03-04 8:05 PM": "", "2026-03-04 08:05 CET": "", "2026": "",
	} {
		if got := eval[string](b, script(`import("./ui/format.js").then((m) => m.readTime(%s) ?? "")`, typed)); got != want {
			b.t.Errorf("%q is read as %q, want %q", typed, got, want)
		}
	}
}

func (s *story) walkSessions(b *tab, provider *oidctest.Server) {
	clerk := s.register("carrier", "clerk")
	link := s.link(clerk)
	b.visit(link)
	b.see("carrier/clerk")
	b.visit(link)
	b.see("This link has been used")
	b.press("Go on with this browser's session")
	b.see("carrier/clerk")
	b.press("Sign out")
	b.see("foil console")
	b.visit(link)
	b.see("This link has been used")
	b.seeNo("Go on")

	b.visit(s.link(clerk))
	b.see("Latest entries")
	s.submit("carrier", contracts.RevokeKey{Key: clerk.ID()})
	eval[string](b, `location.hash = "#/members"`)
	b.see("Sign in", "revoked")
	b.seeNo("factory")

	// The page that was wanted is where the sign-in ends.
	s.submit("auditor", contracts.SetSubject{Subject: "auditor/u1", Roles: []string{"auditor"}})
	provider.SignIn(oidctest.User{ID: "u1"}, s.URLs()[0]+"/console/oidc/auditor/callback")
	b.visit(fmt.Sprint(s.URLs()[0], "/console/#/entries/", s.source))
	b.press("Sign in with your auditor account")
	b.see("Proved in this browser", "auditor/u1", "Auditor: sees everything")
}

// walkAtAFaultyNode goes through a proxy, under a prefix, that swaps one receipt for another and then goes away.
func (s *story) walkAtAFaultyNode(b *tab) {
	damaged := must(s.as("auditor").ReceiptAt(b.t.Context(), s.source))
	sound := damaged.Marshal()
	damaged.Entry[len(damaged.Entry)-1] ^= 1
	mux := http.NewServeMux()
	mux.Handle("/ledger/", http.StripPrefix("/ledger", httputil.NewSingleHostReverseProxy(must(url.Parse(s.URLs()[0])))))
	for index, file := range map[uint64][]byte{s.source: damaged.Marshal(), s.delivery: sound} {
		mux.HandleFunc(fmt.Sprint("/ledger/v1/receipts/", index), func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(file) })
	}
	proxy := httptest.NewServer(mux)
	defer proxy.Close()
	b.visit(strings.Replace(s.link(s.Admin("auditor")), s.URLs()[0], proxy.URL+"/ledger", 1))
	for _, index := range []uint64{s.source, s.delivery} {
		b.open(fmt.Sprint("entries/", index))
		b.see("The node's proof is false")
		b.seeNo("Proved in this browser", s.topic)
	}
	proxy.Close()
	b.open("members")
	b.see("The node did not answer", "Try again")
}
