package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// patience is for a machine that is doing much else.
const patience = time.Minute

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A tab is a page in a headless Chromium of its own, with an empty profile.
type tab struct {
	t   *testing.T
	ctx context.Context
	// provoked is set by a test that is about to break the page's policy on purpose, once.
	provoked *atomic.Bool
}

func openTab(t *testing.T) *tab {
	t.Helper()
	if testing.Short() {
		t.Skip("this drives a browser")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testneed.Program(t, "chromium", "chromium")), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("lang", "en-GB"),
	)
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	// The first action starts the browser, which lives as long as that action's context.
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	b := &tab{t, ctx, new(atomic.Bool)}
	b.watch()
	return b
}

// in returns the same tab, for a subtest.
func (b *tab) in(t *testing.T) *tab { return &tab{t, b.ctx, b.provoked} }

func run[T any](b *tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	for _, action := range actions {
		if _, err := run(b, action); err != nil {
			b.t.Fatal(err)
		}
	}
}

// script fills in an expression with arguments in JSON.
func script(format string, args ...any) string {
	encoded := make([]any, len(args))
	for i, arg := range args {
		encoded[i] = must(json.Marshal(arg))
	}
	return fmt.Sprintf(format, encoded...)
}

func eval[T any](b *tab, expression string) T {
	b.t.Helper()
	value, err := run(b, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// await returns once an expression is true. Errors are passed over, since the page may be loading.
func (b *tab) await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		holds, err := run(b, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if holds {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("still false: %s (%v)\nThe page says:\n%s", expression, err, b.text())
		}
	}
}

func (b *tab) text() string { return eval[string](b, "document.body.innerText") }

const settled = `document.querySelector("main h1") && !document.querySelector("[aria-busy=true]")`

// see waits until the page has finished loading and shows the first text, and then expects the others.
func (b *tab) see(texts ...string) {
	b.t.Helper()
	b.await(settled + script(" && document.body.innerText.includes(%s)", texts[0]))
	shown := b.text()
	for _, text := range texts[1:] {
		if !strings.Contains(shown, text) {
			b.t.Errorf("the page lacks %q. It says:\n%s", text, shown)
		}
	}
}

func (b *tab) seeNo(texts ...string) {
	b.t.Helper()
	shown := b.text()
	for _, text := range texts {
		if strings.Contains(shown, text) {
			b.t.Errorf("the page shows %q. It says:\n%s", text, shown)
		}
	}
}

// visit loads a page afresh.
func (b *tab) visit(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// press activates the first link or button with this text, from the keyboard.
func (b *tab) press(text string) {
	b.t.Helper()
	b.await(settled + script(` && [...document.querySelectorAll("a, button, summary")].some((e) =>
		e.textContent.trim() === %s && (e.focus(), document.activeElement === e))`, text))
	b.do(chromedp.KeyEvent("\r"))
}

// fill types into the field with this name.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.await(settled + script(` && ((e) => (e.value = "", e.focus(), document.activeElement === e))(document.getElementsByName(%s)[0])`, name))
	b.do(chromedp.KeyEvent(text))
}

// choose picks files in the chooser with this name.
func (b *tab) choose(name string, paths ...string) {
	b.t.Helper()
	b.await(settled)
	b.do(chromedp.SetUploadFiles(chromedp.CSS("input[name="+name+"]"), paths))
}

// open goes to a page of the console that is loaded, and waits for it to be drawn.
func (b *tab) open(page string) {
	b.t.Helper()
	b.await(settled)
	eval[bool](b, script(`document.querySelector("h1").remove(); location.hash === %[1]s ? dispatchEvent(new Event("hashchange")) : !!(location.hash = %[1]s)`, "#/"+page))
	b.await(settled)
}

// drop lets go of files over the page, as a hand would.
func (b *tab) drop(files map[string][]byte) {
	b.t.Helper()
	b.await(settled)
	eval[bool](b, script(`{
		const dataTransfer = new DataTransfer();
		for (const [name, data] of Object.entries(%s)) dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
		document.querySelector(".dropzone").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
	}`, files))
}

// download presses a button, and returns the path of the file that it saves.
func (b *tab) download(button, name string) string {
	b.t.Helper()
	dir := b.t.TempDir()
	must(chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir}))
	b.press(button)
	path := filepath.Join(dir, name)
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			return path
		} else if time.Now().After(deadline) {
			b.t.Fatalf("%s was not saved: %v", name, err)
		}
	}
}

// watch fails the test if a script throws or breaks the page's policy. A request that is refused is not a fault.
func (b *tab) watch() {
	ctx, stop := context.WithCancel(b.ctx)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Type == "error" && m.Source != "network") && !b.provoked.Swap(false) {
				b.t.Errorf("the browser reports: %s", m)
			}
		}
	}()
	b.t.Cleanup(func() { stop(); <-done })
}
