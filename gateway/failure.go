package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
)

// failure is an error in words that may go into a record. Other errors may not:
// they quote what a peer sent.
type failure string

func (f failure) Error() string { return string(f) }

const (
	noAnswer = "the resolver gave no answer"

	errClientCert failure = "the origin wants a client certificate"
	errClientGone failure = "the client went away"
	errClientBody failure = "the client's body broke off or is malformed"
	errMalformed  failure = "the HTTP message is malformed or its framing is ambiguous"
	errHeadSize   failure = "the HTTP head is larger than 256 KiB"
	errLength     failure = "a body does not have its stated length"
	errStage      failure = "the inspection failed"
	errHandshake  failure = "the TLS handshake with the origin failed"
)

// explain puts an upstream error into the gateway's own words.
func explain(err error, host string) (why, hint string) {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the origin's certificate is not valid for this name under the host's roots", ""
	}
	if f, ok := errors.AsType[failure](err); ok {
		if f == errClientCert {
			hint = passthroughHint(host)
		}
		return string(f), hint
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		if e.IsNotFound {
			return "no such host", ""
		}
		return noAnswer, ""
	}
	e, isNet := errors.AsType[net.Error](err)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case isNet && e.Timeout():
		return "timed out", ""
	case isErrno:
		return errno.Error(), ""
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the origin closed the connection early", ""
	case errors.Is(err, context.Canceled), errors.Is(err, net.ErrClosed):
		return "cancelled", ""
	}
	return "the connection to the origin failed", ""
}

func passthroughHint(host string) string {
	return `[network] passthrough = ["` + host + `"]`
}

func refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// alert returns the text of the TLS alert that the peer sent, or "".
func alert(err error) string {
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "remote error" {
		return e.Err.Error()
	}
	return ""
}
