package console

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/rontye/rontye/internal/testnet"
)

// patience is for a machine that is very busy. No wait here takes it when all is well.
const patience = 3 * time.Minute

// browser is a headless Chromium on the host side.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// pipes is a chromedp.Allocator for a browser that is already running.
type pipes struct{ from, to *os.File }

func (p pipes) Allocate(ctx context.Context, opts ...chromedp.BrowserOption) (*chromedp.Browser, error) {
	return chromedp.NewBrowserTransport(ctx, chromedp.NewPipeConn(p.from, p.to), opts...)
}

func (pipes) Wait() {}

func newBrowser(t *testing.T, n *testnet.Net) *browser {
	testnet.Need(t, "chromium")
	itsIn, to, err := os.Pipe()
	must(t, err)
	from, itsOut, err := os.Pipe()
	must(t, err)
	cmd := n.Host.Command("chromium", "--headless", "--remote-debugging-pipe", "--no-sandbox", "--disable-gpu", "--no-first-run",
		"--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update", "--disable-extensions",
		"--disable-background-timer-throttling", "--disable-renderer-backgrounding", "--disable-breakpad", "--hide-scrollbars",
		"--password-store=basic", "--user-data-dir=/tmp/chromium", "about:blank")
	cmd.Timeout, cmd.Adjust = 3*patience, func(c *exec.Cmd) { c.ExtraFiles = []*os.File{itsIn, itsOut} }
	cmd.Start()
	itsIn.Close()
	itsOut.Close()

	ctx, expire := context.WithTimeout(context.Background(), 2*patience)
	ctx, release := chromedp.NewAllocatorContext(ctx, pipes{from, to})
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(1200, 780))

	// A script error or a breach of the content security policy fails the test.
	var watching sync.WaitGroup
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			} else if m.IsException() || m.Source == "security" {
				t.Errorf("the page reports: %v", m)
			}
		}
	})
	t.Cleanup(func() {
		expire()
		closeTab()
		release()
		watching.Wait()
		to.Close() // which ends the browser and its children
		from.Close()
	})
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

// until waits for a JavaScript condition. One that throws is not yet true.
func (b *browser) until(format string, args ...any) {
	b.t.Helper()
	condition := fmt.Sprintf(format, args...)
	tick, late := time.Tick(30*time.Millisecond), time.After(patience)
	for {
		ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		if ok {
			return
		}
		select {
		case <-tick:
			continue
		case <-late:
		case <-b.ctx.Done():
		}
		page, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		b.t.Fatalf("never true: %s (%v). The page:\n%s", condition, err, page)
	}
}

// sees waits until a visible element holds the text.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.textContent.includes(%q))`, selector, text)
}

// press works a control by keyboard, which no change of layout can make miss.
func (b *browser) press(selector, key string) {
	b.t.Helper()
	b.until(`(e => (e.focus(), document.activeElement === e))(document.querySelector(%q))`, selector)
	b.do(chromedp.KeyEvent(key))
}

// picture saves the page in light and dark, if RONTYE_SCREENSHOTS names a folder.
func (b *browser) picture(name string) {
	b.t.Helper()
	dir := os.Getenv("RONTYE_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(b.t, err)
		png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), png, 0o644))
	}
}
