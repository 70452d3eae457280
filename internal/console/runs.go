package console

import (
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rontye/rontye/internal/control"
	"github.com/rontye/rontye/internal/record"
)

const (
	// maxListed is how many ended runs the page lists.
	maxListed = 200
	// maxDigests is how many runs are kept read.
	maxDigests = 8
	// callWait keeps a run that is stopped from holding up the page.
	callWait = time.Second
)

// runs reads each line of a record once, however often the page asks.
type runs struct {
	home string

	listing   sync.Mutex
	overviews map[string]*record.Overview

	reading sync.Mutex
	digests map[string]*digest
}

// list gives the newest runs and all that are running, newest first.
func (rs *runs) list() (list []record.Overview, older int, err error) {
	all, err := record.List(rs.home)
	rs.listing.Lock()
	defer rs.listing.Unlock()
	kept := map[string]*record.Overview{}
	for _, run := range slices.Backward(all) {
		o, known := rs.overviews[run.ID]
		if !known {
			o = &record.Overview{Running: len(list) < maxListed || run.Running()}
		}
		// A record can be seen in the moment before its writer has locked it.
		if o.Running || o.Run != "" && o.Started.IsZero() {
			if err := o.Update(run); errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				o.Damaged = true
			}
		}
		if kept[run.ID] = o; o.Run == "" || len(list) >= maxListed && !o.Running {
			older++
		} else {
			list = append(list, escaped(*o))
		}
	}
	rs.overviews = kept
	return list, older, err
}

func escaped(o record.Overview) record.Overview {
	o.Command, o.Agents = record.Escape(o.Command), escapeAll(o.Agents)
	return o
}

func escapeAll(texts []string) []string {
	out := make([]string, len(texts))
	for i, text := range texts {
		out[i] = record.Escape(text)
	}
	return out
}

// detail is nil if the page has that version.
func (rs *runs) detail(id string, w window, have string) (*detail, error) {
	rs.reading.Lock()
	defer rs.reading.Unlock()
	d := rs.digests[id]
	if d == nil {
		run, err := record.Find(rs.home, id)
		if err != nil {
			return nil, err
		}
		if rs.digests == nil || len(rs.digests) >= maxDigests {
			rs.digests = map[string]*digest{}
		}
		d = newDigest(run)
		rs.digests[id] = d
	}
	if err := d.update(); err != nil || d.version() == have {
		return nil, err
	}
	return d.detail(w)
}

// state is what every view of the page shows.
type state struct {
	Runs      []record.Overview `json:"runs"`
	Older     int               `json:"older"`
	Questions []question        `json:"questions"`
	Sessions  []summary         `json:"sessions"`
}

type question struct {
	Run      string    `json:"run"`
	ID       int       `json:"id"`
	Command  string    `json:"command"`
	Pattern  string    `json:"pattern"`
	Sentence string    `json:"sentence"`
	Deadline time.Time `json:"deadline"`
}

func (s *Server) state(*http.Request) (st state, err error) {
	if st.Runs, st.Older, err = s.runs.list(); err != nil {
		return st, err
	}
	st.Sessions, st.Questions = s.sessions.summaries(st.Runs), s.questions(st.Runs)
	return st, nil
}

func (s *Server) questions(runs []record.Overview) (all []question) {
	replies, asked := make(chan []question, len(runs)), 0
	for _, o := range runs {
		if !o.Running {
			continue
		}
		asked++
		go func() {
			var held []question
			reply, _ := control.Call(s.home, o.Run, nil) // one that ends has no questions
			for _, q := range reply.Questions {
				held = append(held, question{o.Run, q.ID, o.Command, record.Escape(q.Pattern), q.Sentence(), q.Deadline})
			}
			replies <- held
		}()
	}
	for late := time.After(callWait); asked > 0; asked-- {
		select {
		case held := <-replies:
			all = append(all, held...)
		case <-late:
			return all
		}
	}
	return all
}
