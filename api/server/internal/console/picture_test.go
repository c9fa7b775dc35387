package console_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

var (
	pictures = flag.String("pictures", "", "write a picture of every page, wide, dark and narrow, into this `directory`")
	cover    = flag.String("readme", "", "write the README's picture to this `file`")
)

func (b *tab) look(width, height int64, scheme string) {
	b.do(chromedp.EmulateViewport(width, height))
	must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}))
}

func TestPicturesOfEveryPage(t *testing.T) {
	if *pictures == "" {
		t.Skip("this draws pictures, with -pictures")
	}
	b, s := openTab(t), newStory(t, 1, "hall-3")
	draw := func(name string) {
		for _, view := range []struct {
			name, scheme string
			width        int64
		}{{"narrow", "light", 390}, {"dark", "dark", 1280}, {"wide", "light", 1280}} {
			b.look(view.width, 800, view.scheme)
			must(0, os.WriteFile(filepath.Join(*pictures, view.name+"-"+name+".png"), must(run(b, chromedp.FullScreenshot(100))), 0o644))
		}
	}
	b.visit(s.URLs()[0] + "/console/#sign-in=USED")
	b.see("Sign in")
	draw("sign-in")
	b.visit(s.URLs()[0] + "/console/verify.html")
	b.see("No trust file")
	draw("offline")
	b.visit(s.link(s.Admin("factory")))
	for _, page := range append(s.pages(), [2]string{"error", "entries/99999"}) {
		b.open(page[1])
		draw(page[0])
	}
	b.open("verify")
	b.drop(map[string][]byte{"reading.jws": s.message, "reading.receipt": must(s.as("factory").ReceiptAt(t.Context(), s.source)).Marshal()})
	b.see("Verified")
	draw("verified")
	b.visit(s.link(s.Admin("recycler")))
	b.open(fmt.Sprint("agreements/", s.offer))
	draw("offer")
}

func TestPictureForTheReadme(t *testing.T) {
	if *cover == "" {
		t.Skip("this draws a picture, with -readme")
	}
	b, s := openTab(t), newStory(t, 4, "hall-3")
	// The chart goes by the ledger's clock, so a minute of traffic takes a minute.
	run7, seq := pki.NewRunID(), uint64(0)
	sign := func(key *pki.Signer, topic string) entry.Claim {
		seq++
		return entry.Sighting(topic, must(key.SignMessage(pki.MessageHeader{Topic: topic, Run: run7, Seq: seq}, nil)), "", time.Now())
	}
	ticks := time.NewTicker(time.Second / 4)
	defer ticks.Stop()
	for tick := range 240 {
		<-ticks.C
		var claims []entry.Claim
		for i := range int(45 + 20*math.Sin(float64(tick)/25) + 8*math.Sin(float64(tick)/3)) {
			switch bin := fmt.Sprintf("factory/bins/hall-%d/fill", 1+i%4); {
			case i%5 == 0:
				claims = append(claims, entry.Sighting(fmt.Sprintf("carrier/vans/%d/position", i), fmt.Append(nil, tick), "", time.Now()))
			case i%9 == 0 && tick/24 == 6:
				claims = append(claims, sign(s.stolen, "factory/scale-2/weight"))
			default:
				claims = append(claims, sign(s.press, bin))
			}
		}
		s.log("factory", claims...)
	}
	s.log("factory", sign(s.stolen, "factory/scale-2/weight"))
	s.submit("auditor", contracts.Vote{Proposal: s.ballot, Approve: true})
	b.look(1280, 800, "light")
	b.visit(s.link(s.Admin("auditor")))
	b.see("Latest entries")
	must(0, os.WriteFile(*cover, must(run(b, chromedp.CaptureScreenshot())), 0o644))
}
