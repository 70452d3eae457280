package gateway

import (
	"bufio"
	"bytes"
	"context"
	stdtls "crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestExchange(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(w http.ResponseWriter, req *http.Request) {
			body := must(io.ReadAll(req.Body))
			w.Header().Set("Seen", fmt.Sprint(req.RequestURI, req.Header["User-Agent"], req.Header["Accept-Encoding"]))
			w.Header().Set("Alt-Svc", `h3=":443"; ma=1, h2=":443", quic=":443"; v="46,43"`)
			_, _ = w.Write(body)
		})
		tr := r.transport(client)
		sizes := []int{0, 10, 3 << 20, 10}
		for i, size := range sizes {
			body := strings.Repeat("x", size)
			req := post(client.url("a.test//p%2Fq/../r?k=%zz"), strings.NewReader(body))
			req.Header["User-Agent"] = nil
			if i == 3 {
				req.ContentLength = -1
				req.Header.Set("Expect", "100-continue")
			}
			got := fetch(tr, req)
			equal(t, got.err, nil)
			equal(t, got.body == body, true)
			equal(t, got.header.Get("Seen"), "//p%2Fq/../r?k=%zz[] []")
			equal(t, got.header.Get("Alt-Svc"), `h2=":443"`)
		}
		tr.CloseIdleConnections()
		var up, down int64
		for _, x := range reported[Finished](r) {
			up, down = up+x.BytesUp, down+x.BytesDown
			equal(t, fmt.Sprint(x.Target, x.Status, x.Error), fmt.Sprint("{a.test ", x.Flow.Port, " POST //p%2Fq/../r} 200"))
		}
		equal(t, [2]int64{up, down}, [2]int64{3<<20 + 20, 3<<20 + 20})
		equal(t, only[Opened](r).Carries, Requests)
		equal(t, only[Closed](r).Requests, 4)
		if _, dials := r.upstream(); client.h2 || !origin.h2 {
			equal(t, len(dials), 1)
		}
	})
}

// Each side withholds its next message until it has the other's, as gRPC does.
func TestStreamsBothWaysWithTrailers(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(w http.ResponseWriter, req *http.Request) {
			rc := http.NewResponseController(w)
			_ = rc.EnableFullDuplex()
			_ = rc.Flush()
			for lines := bufio.NewScanner(req.Body); lines.Scan(); _ = rc.Flush() {
				send(w, lines.Text()+"!\n")
			}
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", req.Trailer.Get("Sum"))
		})
		body, w := io.Pipe()
		req := post(client.url("a.test/"), body)
		req.Trailer = http.Header{"Sum": {"7"}}
		go send(w, "first\n")
		resp := must(r.transport(client).RoundTrip(req)) //nolint:bodyclose // next line
		defer resp.Body.Close()
		lines := bufio.NewReader(resp.Body)
		equal(t, must(lines.ReadString('\n')), "first!\n")
		send(w, "second\n")
		equal(t, must(lines.ReadString('\n')), "second!\n")
		w.Close()
		equal(t, len(must(io.ReadAll(lines))), 0)
		equal(t, resp.Trailer.Get("Grpc-Status"), "7")
	})
}

func TestRefusals(t *testing.T) {
	for _, v := range []version{plain, h2c, https, h2} {
		for _, c := range []struct{ url, host, rule string }{
			{"denied.test/", "", "deny it"},
			{"paths.test/denied", "", "deny it"},
			{"a.test/", "b.test", RuleFronting},
			{"inward.test/", "", "own address"},
		} {
			t.Run(v.name+" "+c.url, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				req := post(v.url(c.url), bytes.NewReader(make([]byte, 412)))
				if req.Host = c.host; c.host == "" {
					req.ContentLength = -1
				}
				got := fetch(r.transport(v), req)
				equal(t, got.status, 403)
				equal(t, got.header.Get("X-Rontye-Rule"), c.rule)
				contains(t, got.body, c.rule)
				x := only[Finished](r)
				equal(t, fmt.Sprint(x.Target.Method, x.BytesUp, x.Decision.Allow), "POST412 false")
				equal(t, len(reported[Fronted](r)) == 1, c.rule == RuleFronting)
				if _, dials := r.upstream(); c.url == "inward.test/" {
					equal(t, len(dials), 0)
				} else {
					r.nothingLeft()
				}
			})
		}
	}
}

func TestUpstreamFailureIsAFailure(t *testing.T) {
	for _, v := range []version{https, h2} {
		for host, why := range map[string]string{"unknown.test": "no such host", "a.test:9": "refused", "wrong.a.test": "certificate is not valid"} {
			r := newRig(t)
			r.serveHTTP(v, hello)
			tr := r.transport(v)
			if got := fetch(tr, post(v.url(host), strings.NewReader("x"))); got.err == nil {
				t.Errorf("%s: got %+v", host, got)
			}
			tr.CloseIdleConnections()
			contains(t, only[Finished](r).Error, why)
		}
	}
}

func TestTruncatedBodyIsAFailure(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(w http.ResponseWriter, _ *http.Request) {
			send(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		equal(t, fetch(r.transport(client), get(client.url("a.test"))).err != nil, true)
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestLargeBodiesTakeFlatMemory(t *testing.T) {
	const size = 128 << 20
	r := newRig(t)
	r.serveHTTP(plain, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.CopyN(w, zeros{}, must(io.Copy(io.Discard, req.Body)))
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	resp := must(r.transport(plain).RoundTrip(post("http://a.test", io.LimitReader(zeros{}, size)))) //nolint:bodyclose // next line
	defer resp.Body.Close()
	equal(t, must(io.Copy(io.Discard, resp.Body)), size)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/16 {
		t.Errorf("allocated %d bytes", allocated)
	}
}

// gRPC reports an error in one HEADERS frame that ends the stream.
func TestTrailersOnlyStaysOneFrame(t *testing.T) {
	r := newRig(t)
	r.serveHTTP(h2, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Length"], w.Header()["Grpc-Status"] = nil, []string{"5"}
	})
	resp := must(r.transport(h2).RoundTrip(post("https://a.test", strings.NewReader("x")))) //nolint:bodyclose // next line
	defer resp.Body.Close()
	equal(t, fmt.Sprint(resp.ContentLength, resp.Header["Content-Length"], resp.Header["Grpc-Status"]), "0 [] [5]")
}

func TestEarlyReply(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
		equal(t, fetch(r.transport(client), post(client.url("a.test"), bytes.NewReader(make([]byte, 16<<20)))).status, 413)
	})
}

func TestOriginHearsOfAClientThatLeaves(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		ctx, leave := context.WithCancel(t.Context())
		heard := make(chan struct{})
		r.serveHTTP(origin, func(_ http.ResponseWriter, req *http.Request) {
			leave()
			<-req.Context().Done()
			close(heard)
		})
		fetch(r.transport(client), get(client.url("a.test")).WithContext(ctx))
		select {
		case <-heard:
		case <-time.After(10 * time.Second):
			t.Error("the origin is still working")
		}
	})
}

func TestHeadsPassAsSent(t *testing.T) {
	const request = "POST /a/%2e./b?x HTTP/1.1\r\nHost: A.test.\r\nzeta: 1\r\nPragma: no-cache\r\ncontent-length: 0\r\nX-ALPHA: a, b\r\n\r\n"
	const response = "HTTP/1.1 299 Fine\r\nset-cookie: a\r\nset-cookie: b\r\nContent-Length: 2\r\nETag: x\r\n\r\nok"
	r := newRig(t)
	r.serveTCP(8080, func(c net.Conn) {
		equal(t, readHead(bufio.NewReader(c)), request)
		_, _ = io.Copy(io.Discard, c) // answers only after the half-close
		send(c, response)
	})
	c := r.connect("a.test:8080")
	send(c, request)
	_ = c.CloseWrite()
	equal(t, string(must(io.ReadAll(c))), response)
}

func TestHTTP10AndPipelining(t *testing.T) {
	r := newRig(t)
	r.serveHTTP(plain, func(w http.ResponseWriter, req *http.Request) {
		w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
		w.(http.Flusher).Flush()
		send(w, req.URL.Path+req.Header.Get("Upgrade"))
	})
	equal(t, r.talk("a.test:80", "GET /old HTTP/1.0\r\n\r\n"), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n/old")
	got := r.talk("a.test:80", "HEAD /1 HTTP/1.1\r\nHost: a.test\r\n\r\nGET /denied HTTP/1.1\r\nHost: a.test\r\n\r\n"+
		"GET /3 HTTP/1.1\r\nHost: a.test\r\nUpgrade: h2c\r\nConnection: close\r\n\r\n")
	equal(t, strings.Count(got, "HTTP/1.1 200"), 2)
	contains(t, got, "HTTP/1.1 403")
	contains(t, got, "\r\n2\r\n/3\r\n0\r\n\r\n")
}

func TestMalformedRequests(t *testing.T) {
	const start = "POST / HTTP/1.1\r\nHost: a.test\r\n"
	r := newRig(t)
	for _, head := range []string{
		start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
		start + "Content-Length: 1\r\nContent-Length: 1\r\n",
		start + "Transfer-Encoding : chunked\r\n",
		start + "Transfer-Encoding: gzip, chunked\r\n",
		start + "A: b\r\n Content-Length: 3\r\n",
		start + "Host: b.test\r\n",
		start + "A: " + strings.Repeat("a", 2*maxHead) + "\r\n",
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n",
		"GET\t/\tHTTP/1.1\r\n",
		"GET /#/../x HTTP/1.1\r\n",
		"GET / HTTP/1.1\r\nHost: a.test@b.test\r\n",
		"GET ftp://a.test/ HTTP/1.1\r\n",
		"GET http:x HTTP/1.1\r\nHost: a.test\r\n",
	} {
		c := r.connect("a.test:80")
		send(c, head+"\r\n")
		contains(t, readHead(bufio.NewReader(c)), "X-Rontye-Rule: malformed")
		c.Close()
	}
	r.nothingLeft()
}

func TestStaleConnectionIsReplaced(t *testing.T) {
	r := newRig(t)
	closed := make(chan struct{}, 4)
	r.serveTCP(80, func(c net.Conn) {
		readHead(bufio.NewReader(c))
		send(c, "HTTP/1.1 204 No Content\r\n\r\n")
		c.Close()
		closed <- struct{}{}
	})
	tr := r.transport(plain)
	for _, req := range []*http.Request{get("http://a.test"), get("http://a.test"), post("http://a.test", nil)} {
		equal(t, fetch(tr, req).status, 204)
		<-closed
	}
}

func TestBareAddress(t *testing.T) {
	for _, c := range []struct{ dst, host, want, flow string }{
		{worldAddr, "a.test", "hello a.test", "a.test"},
		{worldAddr, worldAddr, "hello", worldAddr},
		{"192.0.2.2", "a.test", "rule: fronting", "a.test"},
		{"192.0.2.2", "denied.test", "rule: deny it", "denied.test"},
		{"[::1]", "localhost", "hello localhost", "localhost"},
		{"a.test.corp.test", "a.test", "hello a.test", "a.test"},
		{"db.corp.test", "db", "hello db", "db.corp.test"},
	} {
		r := newRig(t)
		r.serveHTTP(plain, hello)
		contains(t, r.talk(c.dst+":80", "GET / HTTP/1.0\r\nHost: "+c.host+"\r\n\r\n"), c.want)
		equal(t, only[Opened](r).Flow.Host, c.flow)
		if _, dials := r.upstream(); c.host == "denied.test" {
			r.nothingLeft()
		} else if c.dst == "192.0.2.2" {
			equal(t, len(dials), 0)
		}
	}
}

func TestClientThatUsesAProxy(t *testing.T) {
	r := newRig(t)
	r.serveHTTP(plain, hello)
	r.serveHTTP(https, hello)
	tr := r.transport(https)
	tr.Proxy = http.ProxyURL(must(url.Parse("http://proxy.test:3128")))
	for _, v := range []version{plain, https} {
		equal(t, fetch(tr, get(v.url("a.test"))).body, "hello a.test")
		got := fetch(tr, get(v.url("denied.test")))
		contains(t, fmt.Sprint(got.header, got.err), map[version]string{plain: "deny it", https: "Forbidden"}[v])
	}
	equal(t, fetch(tr, get("https://a.test/denied")).status, 403)
	for _, o := range reported[Opened](r) {
		equal(t, o.Decision.Allow, o.Flow.Host == "a.test")
	}
	queries, _ := r.upstream()
	equal(t, fmt.Sprint(queries), "[a.test]")
}

func TestHostProxy(t *testing.T) {
	const proxy = "http://me:made-up@192.0.2.7:3128"
	r := newRig(t, "HTTPS_PROXY", proxy, "http_proxy", proxy, "NO_PROXY", "direct.test")
	r.serveHTTP(https, hello)
	var asked atomic.Int32
	r.serveTCP(3128, func(c net.Conn) {
		req := must(http.ReadRequest(bufio.NewReader(c)))
		asked.Add(1)
		equal(t, req.Header.Get("Proxy-Authorization"), "Basic bWU6bWFkZS11cA==")
		send(c, "HTTP/1.1 200 OK\r\n\r\n")
		if req.Method != http.MethodConnect {
			send(c, req.RequestURI)
			return
		}
		up := must(r.dialWorld(t.Context(), "tcp", r.addr(worldAddr+":443")))
		defer up.Close()
		go func() { _, _ = io.Copy(c, up) }()
		_, _ = io.Copy(up, c)
	})
	tr := r.transport(https)
	equal(t, r.ask("unknown.test", typeA).RCode, 0)
	equal(t, fetch(tr, get("https://unknown.test")).body, "hello unknown.test")
	equal(t, fetch(tr, get("http://unknown.test/p")).body, "http://unknown.test:80/p")
	equal(t, fetch(tr, get("https://direct.test")).body, "hello direct.test")
	equal(t, fetch(tr, get("https://inward.test")).status, 403)
	equal(t, asked.Load(), 2)
}

func TestCloseEndsOpenFlows(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(w http.ResponseWriter, req *http.Request) {
			w.(http.Flusher).Flush()
			<-req.Context().Done()
		})
		resp := must(r.transport(client).RoundTrip(get(client.url("a.test")))) //nolint:bodyclose // next line
		defer resp.Body.Close()
		equal(t, only[Finished](r).Status, 200)
		_, err := io.ReadAll(resp.Body)
		equal(t, err != nil, true)
	})
}

// BenchmarkKeptAlive fetches 1 KiB over 32 TLS connections. Client and origin
// share the process and do next to nothing, so compare the two results.
func BenchmarkKeptAlive(b *testing.B) {
	request := []byte("GET /file HTTP/1.1\r\nHost: a.test\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n")
	response := []byte("HTTP/1.1 200 OK\r\nServer: bench\r\nContent-Type: text/plain\r\nContent-Length: 1024\r\n\r\n" + strings.Repeat("x", 1024))
	for _, path := range []string{"direct", "gateway"} {
		b.Run(path, func(b *testing.B) {
			r := newRig(b)
			r.discard = true
			r.serveTCP(443, func(c net.Conn) {
				s, buf := stdtls.Server(c, r.worldTLS()), make([]byte, len(request))
				for _, err := io.ReadFull(s, buf); err == nil; _, err = io.ReadFull(s, buf) {
					_, _ = s.Write(response)
				}
			})
			b.SetParallelism(16)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				var c net.Conn
				if path == "direct" {
					c = stdtls.Client(must(net.Dial("tcp", r.ports[443])), &stdtls.Config{ServerName: "a.test", RootCAs: roots(r.worldCA)})
				} else {
					c = stdtls.Client(r.connect("a.test:443"), &stdtls.Config{ServerName: "a.test", RootCAs: roots(r.ca)})
				}
				defer c.Close()
				for buf := make([]byte, len(response)); pb.Next(); {
					must(c.Write(request))
					must(io.ReadFull(c, buf))
				}
			})
		})
	}
}
