package judge

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rontye/rontye/flow"
)

const (
	allow = "allow"
	block = "block"

	maxVerdict    = 4 << 20
	maxCategories = 32
	maxBackoff    = 30 * time.Second
)

func unjudged(why string) flow.Verdict {
	return flow.Verdict{Decision: "unjudged", Categories: []string{}, Why: why}
}

type span struct {
	Path        string  `json:"path"`
	Start       *int    `json:"start"`
	End         *int    `json:"end"`
	Replacement *string `json:"replacement"`
}

// answer is the outcome of one attempt.
type answer struct {
	flow.Verdict
	spans      []span
	limited    bool
	retryAfter time.Duration
}

// Health reports why the runtime cannot give verdicts, or nil.
func (j *Judge) Health(ctx context.Context) error {
	if j == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, j.cfg.Timeout)
	defer cancel()
	status, _, body, err := j.call(ctx, http.MethodGet, "/v1/health", nil)
	var health struct {
		Status string `json:"status"`
	}
	switch {
	case err != nil:
		return fmt.Errorf("the judge's health check failed: %w", err)
	case status != http.StatusOK:
		return fmt.Errorf("the judge's health check gave status %d", status)
	case json.Unmarshal(body, &health) != nil || health.Status != "ok":
		return errors.New(`the judge's health check did not answer "ok"; is OGR_RUNTIME_URL an AIRS runtime?`)
	}
	return nil
}

func (j *Judge) call(ctx context.Context, method, path string, event []byte) (int, http.Header, []byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, j.cfg.URL+path, bytes.NewReader(event))
	if err != nil {
		return 0, nil, nil, err
	}
	if event != nil {
		req.Header.Set("Authorization", "Bearer "+j.cfg.Key)
		req.Header.Set("Content-Type", "application/json")
		// Unsent, this lets the transport retry when a kept connection has closed.
		req.Header["Idempotency-Key"] = nil
	}
	resp, err := j.client.Do(req)
	if err != nil {
		return 0, nil, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxVerdict))
	return resp.StatusCode, resp.Header, body, err
}

// evaluate never quotes the runtime or an error, since either may quote the event.
func (j *Judge) evaluate(ctx context.Context, event []byte) answer {
	status, header, body, err := j.call(ctx, http.MethodPost, "/v1/evaluate", event)
	var untrusted *tls.CertificateVerificationError
	var a answer
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		a.Verdict = unjudged("the judge did not answer in time")
	case errors.Is(err, context.Canceled):
		a.Verdict = unjudged("the call or the run ended before the verdict")
	case errors.As(err, &untrusted):
		a.Verdict = unjudged("the judge's certificate is not trusted")
	case err != nil:
		a.Verdict = unjudged("the judge could not be reached")
	case status == http.StatusOK:
		return readVerdict(body)
	case status == http.StatusTooManyRequests:
		seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 16)
		a = answer{Verdict: unjudged("the judge's rate limit was reached"), limited: true, retryAfter: time.Duration(seconds) * time.Second}
	case status == http.StatusUnauthorized:
		a.Verdict = unjudged("the judge refused the key in " + KeyVar)
	default:
		a.Verdict = unjudged("the judge answered with status " + strconv.Itoa(status))
	}
	return a
}

// readVerdict has no field for a finding's subject, which is the raw secret.
func readVerdict(body []byte) answer {
	var v struct {
		Decision string `json:"decision"`
		Findings []struct {
			Category string `json:"category"`
		} `json:"findings"`
		Modifications struct {
			Spans []span `json:"spans"`
		} `json:"modifications"`
		Unjudged []string `json:"unjudged"`
	}
	if json.Unmarshal(body, &v) != nil || v.Decision != allow && v.Decision != block {
		return answer{Verdict: unjudged("the judge's answer is not a verdict")}
	}
	a := answer{Verdict: flow.Verdict{Decision: v.Decision, Categories: []string{}}, spans: v.Modifications.Spans}
	if v.Decision == allow && len(v.Unjudged) > 0 {
		a.Verdict = unjudged("the judge left part of the call unchecked")
	}
	for _, f := range v.Findings {
		if isCategory(f.Category) && len(a.Categories) < maxCategories && !slices.Contains(a.Categories, f.Category) {
			a.Categories = append(a.Categories, f.Category)
		}
	}
	return a
}

// isCategory keeps free text out of the record and away from the model.
func isCategory(s string) bool {
	return s != "" && len(s) <= 100 && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
}

func backoff(try int, retryAfter time.Duration) time.Duration {
	return min(max(retryAfter, 250*time.Millisecond<<min(try, 8)), maxBackoff)
}

// sleep reports whether it slept to the end.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
