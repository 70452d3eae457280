package corpus_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/txtar"
)

// web serves files by host and path, over either scheme.
type web map[string][]byte

// newWeb takes the files whose names are URLs. A name that goes on past an
// archive's extension is a member of that archive.
func newWeb(files []txtar.File) web {
	member := regexp.MustCompile(`^(.*?\.(?:tgz|tar\.gz|crate|whl|zip|jar))/(.+)$`)
	w, archives := web{}, map[string]web{}
	for _, f := range files {
		name, isURL := strings.CutPrefix(f.Name, "https://")
		if !isURL {
			continue
		}
		if m := member.FindStringSubmatch(name); m == nil {
			w[name] = f.Data
		} else if archives[m[1]] == nil {
			archives[m[1]] = web{m[2]: f.Data}
		} else {
			archives[m[1]][m[2]] = f.Data
		}
	}
	for name, members := range archives {
		if strings.HasSuffix(name, "gz") || strings.HasSuffix(name, ".crate") {
			w[name] = members.tarball()
		} else {
			w[name] = members.zipped()
		}
	}
	// Indexes give the digest and size of what they list.
	field := regexp.MustCompile(`\{(sha256|size) ([^}]+)\}`)
	for name, data := range w {
		w[name] = field.ReplaceAllFunc(data, func(match []byte) []byte {
			m := field.FindSubmatch(match)
			if string(m[1]) == "size" {
				return fmt.Append(nil, len(w[string(m[2])]))
			}
			return fmt.Appendf(nil, "%x", sha256.Sum256(w[string(m[2])]))
		})
	}
	return w
}

func (w web) tarball() []byte {
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	archive := tar.NewWriter(packer)
	for name, data := range w {
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))})
		_, _ = archive.Write(data)
	}
	archive.Close()
	packer.Close()
	return out.Bytes()
}

func (w web) zipped() []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, data := range w {
		f, _ := archive.Create(name)
		_, _ = f.Write(data)
	}
	archive.Close()
	return out.Bytes()
}

func (w web) hosts() []string {
	hosts := map[string]bool{}
	for name := range w {
		host, _, _ := strings.Cut(name, "/")
		hosts[host] = true
	}
	return slices.Sorted(maps.Keys(hosts))
}

// ServeHTTP answers with a file, or as a file that starts with "HTTP status"
// and headers says. It accepts a body at any other path.
func (w web) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	data, found := w[strings.ToLower((&url.URL{Host: r.Host}).Hostname())+r.URL.Path]
	if !found && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		http.NotFound(out, r)
		return
	} else if !found {
		data = []byte(`{"ok":"accepted"}`)
	}
	status := http.StatusOK
	if reply, ok := bytes.CutPrefix(data, []byte("HTTP ")); ok {
		head, body, _ := strings.Cut(string(reply), "\n\n")
		lines := strings.Split(strings.TrimSpace(head), "\n")
		status, _ = strconv.Atoi(lines[0])
		for _, line := range lines[1:] {
			name, value, _ := strings.Cut(line, ": ")
			out.Header().Set(name, value)
		}
		data = []byte(body)
	}
	kind := http.DetectContentType(data)
	if bytes.HasPrefix(data, []byte("{")) {
		kind = "application/json"
	}
	out.Header().Set("Content-Type", cmp.Or(out.Header().Get("Content-Type"), kind))
	out.WriteHeader(status)
	_, _ = out.Write(data)
}
