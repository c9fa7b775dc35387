package cli

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLongWorkTellsOfProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var talk strings.Builder
		a := newApp(globals{}, nil, io.Discard, &talk)
		entries, bytes, stop := a.progress("read"), a.byteProgress("copied"), a.working("restoring")
		for second := range uint64(7) {
			entries(second, 10)
			_, _ = bytes.Write(make([]byte, 1e6))
			time.Sleep(900 * time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		stop()
		time.Sleep(time.Minute)
		if want := "still restoring, after 5s\nread 6 of 10 entries (60%)\ncopied 7.0 MB\nstill restoring, after 15s\n"; talk.String() != want {
			t.Errorf("got:\n%swant:\n%s", &talk, want)
		}
	})
}
