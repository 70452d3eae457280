// Package control lets a person steer a running run from outside it: allow a
// host, and answer for connections that are held.
package control

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/record"
)

// maxQuestions is more than a person can answer. Past it, a denial is a denial.
const maxQuestions = 64

// Question is what some connections of one process wait for.
type Question struct {
	ID int `json:"id"`
	record.Ask
	Deadline time.Time `json:"deadline"`
}

// Sentence describes the question, escaped.
func (q Question) Sentence() string {
	_, sentence := record.Describe(q.Ask)
	return sentence
}

// Order is a person's word on one question, or on all that a pattern covers.
type Order struct {
	Question int          `json:"question,omitempty"`
	Pattern  string       `json:"pattern,omitempty"`
	Answer   record.Reach `json:"answer"`
}

// Desk holds a run's questions and takes the answers. Set its fields before use.
type Desk struct {
	Home   string // RONTYE_HOME
	Policy *policy.Policy
	Sink   flow.Sink
	Scrub  func(string) string
	// Patience is how long a question waits.
	Patience time.Duration
	// Held, if set, hears of each new question.
	Held func(Question)

	mu     sync.Mutex
	open   []*pending
	lastID int
	closed bool
	// refused holds the patterns that got a no, and waived the hosts that a
	// person let through although no tool call named them.
	refused, waived map[string]bool
}

type pending struct {
	Question            // as a person sees it
	asked    record.Ask // as it came
	timer    *time.Timer
	done     chan struct{}
	allowed  bool
}

func target(a record.Ask) flow.Target {
	return flow.Target{Host: a.Host, Port: a.Port, Method: a.Method, Path: a.Path}
}

func isSaid(a record.Ask) bool { return a.Rule == saiddid.Rule }

// Ask waits for a person, and reports whether the connection may go on.
func (d *Desk) Ask(a record.Ask) bool {
	p, allowed := d.pose(a)
	if p == nil {
		return allowed
	}
	<-p.done
	return p.allowed
}

// pose returns the question to wait for, or else the answer.
func (d *Desk) pose(a record.Ask) (*pending, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lifted(a) { // since the caller looked
		return nil, true
	}
	for _, p := range d.open {
		if q := p.asked; q.Host == a.Host && q.Port == a.Port && q.PID == a.PID && q.Rule == a.Rule && q.Method == a.Method {
			return p, false
		}
	}
	if d.closed || d.refused[a.Pattern] || len(d.open) >= maxQuestions {
		return nil, false
	}
	d.lastID++
	p := &pending{Question: Question{d.lastID, a.Private(d.Scrub), time.Now().Add(d.Patience)}, asked: a, done: make(chan struct{})}
	p.timer = time.AfterFunc(d.Patience, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.silence(func(q *pending) bool { return q == p })
	})
	d.open = append(d.open, p)
	d.Sink.Emit(a)
	if d.Held != nil {
		go d.Held(p.Question) // it may block on a terminal
	}
	return p, false
}

func (d *Desk) lifted(a record.Ask) bool {
	if isSaid(a) {
		return d.waived[a.Host]
	}
	return d.Policy.Decide(target(a)).Allow
}

// Waived reports whether said vs did is only to report on this host.
func (d *Desk) Waived(host string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.waived[host]
}

// Questions lists what is held, oldest first.
func (d *Desk) Questions() []Question {
	d.mu.Lock()
	defer d.mu.Unlock()
	questions := make([]Question, len(d.open))
	for i, p := range d.open {
		questions[i] = p.Question
	}
	return questions
}

// release ends the questions that match, and returns how many there were.
func (d *Desk) release(allowed bool, match func(*pending) bool) int {
	before := len(d.open)
	d.open = slices.DeleteFunc(d.open, func(p *pending) bool {
		if !match(p) {
			return false
		}
		p.timer.Stop()
		p.allowed = allowed
		close(p.done)
		return true
	})
	return before - len(d.open)
}

func (d *Desk) silence(match func(*pending) bool) {
	for _, p := range d.open {
		if match(p) {
			d.Sink.Emit(record.Answer{Host: p.asked.Pattern, Answer: record.Silence})
		}
	}
	d.release(false, match)
}

// Close refuses what is held, and all that would be.
func (d *Desk) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.silence(func(*pending) bool { return true })
}

// Obey carries an order out, and returns how many questions it ended.
func (d *Desk) Obey(o Order) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return 0, ErrEnded
	}
	rule, meant, err := d.read(o)
	if err != nil {
		return 0, err
	}
	ends := func(p *pending) bool { return slices.Contains(meant, p) }
	switch o.Answer {
	case record.Once, record.No:
		if len(meant) == 0 {
			return 0, fmt.Errorf("no connection to %s is held", rule)
		}
	case record.ThisRun, record.Always:
		if err := d.lift(o, rule, meant); err != nil {
			return 0, err
		}
		ends = func(p *pending) bool { return d.lifted(p.asked) }
	default:
		return 0, fmt.Errorf("%q is not an answer", o.Answer)
	}
	if o.Answer == record.No {
		for _, p := range meant {
			mark(&d.refused, p.asked.Pattern)
		}
		ends = func(p *pending) bool { return d.refused[p.asked.Pattern] }
	}
	d.Sink.Emit(record.Answer{Host: rule.String(), Answer: o.Answer})
	return d.release(o.Answer != record.No, ends), nil
}

// read gives an order's rule, and the questions that it is about.
func (d *Desk) read(o Order) (rule *policy.Rule, meant []*pending, err error) {
	if o.Question != 0 {
		i := slices.IndexFunc(d.open, func(p *pending) bool { return p.ID == o.Question })
		if i < 0 {
			return nil, nil, errors.New("that connection is no longer held")
		}
		rule, err = policy.ParseRule(policy.Allow, d.open[i].asked.Pattern)
		return rule, []*pending{d.open[i]}, err
	}
	if rule, err = policy.ParseRule(policy.Allow, o.Pattern); err != nil {
		return nil, nil, err
	}
	alone := policy.New(true, rule)
	for _, p := range d.open {
		if alone.Decide(target(p.asked)).Allow {
			meant = append(meant, p)
		}
	}
	return rule, meant, nil
}

// lift lets a host through from now on. An allow rule leaves said vs did alone:
// only an answer to its own question waives that.
func (d *Desk) lift(o Order, rule *policy.Rule, meant []*pending) error {
	if t, err := policy.ParseTarget(rule.String()); err == nil {
		if denial := d.Policy.Decide(t); !denial.Allow && denial.Hint == "" {
			return fmt.Errorf("%s stays denied by the rule %q, which no allow lifts", rule, denial.Rule)
		}
	}
	allows := o.Question == 0 || !isSaid(meant[0].asked)
	var waives []string
	for _, p := range meant {
		if isSaid(p.asked) {
			waives = append(waives, p.asked.Host)
		}
	}
	if o.Answer == record.Always {
		var err error
		if allows {
			err = SaveAllow(d.Home, rule)
		}
		for _, host := range waives {
			err = errors.Join(err, save(d.Home, "said", "expect", host))
		}
		if err != nil {
			return err
		}
	}
	if allows {
		d.Policy.Add(rule)
	}
	for _, host := range waives {
		mark(&d.waived, host)
	}
	return nil
}

func mark(set *map[string]bool, key string) {
	if *set == nil {
		*set = map[string]bool{}
	}
	(*set)[key] = true
}
