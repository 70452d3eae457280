// Package console is the web page of rontye: it shows runs, takes answers for
// held connections, and starts runs of its own.
//
// It can start programs, so a request needs the token, a loopback Host and the
// page's own Origin. The token is never a cookie, which a browser would also
// send to whatever a run has published on another port.
package console

import (
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/rontye/rontye/internal/control"
	"github.com/rontye/rontye/internal/record"
)

//go:embed web
var web embed.FS

const (
	maxBody = 1 << 20
	policy  = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; base-uri 'none'; " +
		"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// Server is a console.
type Server struct {
	home, token string
	listener    net.Listener
	mark        io.Closer
	twin        net.Listener // nil on a machine with one loopback
	http        http.Server
	runs        runs
	sessions    sessions
}

// Listen opens a console at a loopback address. home is RONTYE_HOME, and binary
// the rontye that it starts.
func Listen(address, home, binary string) (*Server, error) {
	at, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	s := &Server{home: home, token: rand.Text(), runs: runs{home: home}, sessions: sessions{binary: binary}}
	if s.listener, err = net.Listen("tcp", at.String()); err != nil {
		return nil, err
	}
	port := s.listener.Addr().(*net.TCPAddr).AddrPort().Port()
	// A browser may take either loopback for localhost, and would give the token
	// to whatever listens on the other.
	other := netip.IPv6Loopback()
	if at.Addr().Is6() {
		other = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if s.twin, err = net.Listen("tcp", netip.AddrPortFrom(other, port).String()); errors.Is(err, syscall.EADDRINUSE) {
		s.listener.Close()
		return nil, err
	}
	if s.mark, err = control.MarkConsole(home, port); err != nil {
		s.listener.Close()
		return nil, fmt.Errorf("close the console's port to runs: %w", err)
	}
	s.http.Handler, s.http.ReadHeaderTimeout, s.http.IdleTimeout = s.guard(s.routes()), 10*time.Second, time.Minute
	return s, nil
}

func parseAddress(address string) (netip.AddrPort, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = "", address
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	at, err := netip.ParseAddrPort(net.JoinHostPort(host, port))
	if err != nil || !at.Addr().IsLoopback() {
		return at, fmt.Errorf("%q is not a port or a loopback address such as 127.0.0.1:7700; from another machine, use ssh -L", address)
	}
	return at, nil
}

// URL opens the console.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() + "/?token=" + s.token }

// Serve returns once Close is called.
func (s *Server) Serve() error {
	if s.twin != nil {
		go func() { _ = s.http.Serve(s.twin) }() // until Close
	}
	if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close ends the console and the runs that it started.
func (s *Server) Close() error {
	err := s.http.Close()
	s.sessions.closeAll()
	return errors.Join(err, s.mark.Close())
}

// guard turns away other sites, also one whose name resolves to the loopback.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cache-Control", "no-store")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		host := (&url.URL{Host: r.Host}).Hostname()
		addr, _ := netip.ParseAddr(host)
		switch origin := r.Header.Get("Origin"); {
		case host != "localhost" && !addr.IsLoopback():
			http.Error(w, "rontye: the console answers only to localhost", http.StatusForbidden)
		case origin != "" && origin != "http://"+r.Host:
			http.Error(w, "rontye: the console answers only its own page", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// routes asks for the token everywhere but at the page's scripts and styles.
func (s *Server) routes() http.Handler {
	mux, private := http.NewServeMux(), s.privateRoutes()
	mux.HandleFunc("GET /web/{name}", func(w http.ResponseWriter, r *http.Request) { serveAsset(w, r.PathValue("name")) })
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.URL.Query().Get("token")), []byte(s.token)) != 1 {
			http.Error(w, "rontye: open the address that rontye console printed, with its token", http.StatusForbidden)
			return
		}
		private.ServeHTTP(w, r)
	})
	return mux
}

func (s *Server) privateRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serveAsset(w, "index.html") })
	mux.Handle("GET /api/state", get(s.state))
	mux.Handle("GET /api/presets", get(func(*http.Request) ([]preset, error) { return presets(), nil }))
	mux.Handle("GET /api/runs/{run}", get(func(r *http.Request) (*detail, error) {
		q := r.URL.Query()
		return s.runs.detail(r.PathValue("run"), window{show: q.Get("show"), end: number(q.Get("end"))}, q.Get("have"))
	}))
	mux.Handle("GET /api/runs/{run}/verify", get(func(r *http.Request) (record.Verification, error) {
		run, err := record.Find(s.home, r.PathValue("run"))
		if err != nil {
			return record.Verification{}, err
		}
		return run.Verify()
	}))
	mux.Handle("POST /api/runs/{run}/answer", post(func(r *http.Request, order control.Order) (int, error) {
		reply, err := control.Call(s.home, r.PathValue("run"), &order)
		return reply.Released, err
	}))
	mux.Handle("POST /api/sessions", post(func(_ *http.Request, l launch) (int, error) { return s.sessions.start(l) }))
	mux.Handle("GET /api/sessions/{id}", get(func(r *http.Request) (content, error) {
		q := r.URL.Query()
		return s.sessions.await(r.Context(), number(r.PathValue("id")), number(q.Get("have")), number(q.Get("back")))
	}))
	mux.Handle("POST /api/sessions/{id}", post(func(r *http.Request, in input) (bool, error) {
		return true, s.sessions.send(number(r.PathValue("id")), in)
	}))
	return mux
}

// number is 0 for what is not a count.
func number(text string) int {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0
	}
	return int(n)
}

// serveAsset names types itself, as the system's table may be wrong about scripts.
func serveAsset(w http.ResponseWriter, name string) {
	data, err := web.ReadFile("web/" + name)
	if err != nil {
		http.Error(w, "not found", http.StatusNotFound)
		return
	}
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	w.Header().Set("Content-Type", types[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(data) // the browser may have left
}

func get[Out any](handle func(*http.Request) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out, err := handle(r)
		if err != nil {
			http.Error(w, record.Escape(err.Error()), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out) // the browser may have left
	})
}

func post[In, Out any](handle func(*http.Request, In) (Out, error)) http.Handler {
	return http.MaxBytesHandler(get(func(r *http.Request) (out Out, err error) {
		var in In
		if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
			return out, fmt.Errorf("read the request: %w", err)
		}
		return handle(r, in)
	}), maxBody)
}
