package record

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
)

// State is what verifying a record found.
type State string

// The states. The first three are sound.
const (
	Intact  State = "intact"
	Running State = "running"
	Crashed State = "crashed"
	Changed State = "changed"
	Cut     State = "cut"
	// Unproven has lines that no signature of this user's key covers.
	Unproven State = "unproven"
)

// Verification is a state, and a sentence about it.
type Verification struct {
	State  State  `json:"state"`
	Detail string `json:"detail"`
}

// Sound reports whether the record is as rontye wrote it.
func (v Verification) Sound() bool {
	return v.State == Intact || v.State == Running || v.State == Crashed
}

func found(s State, format string, args ...any) (Verification, error) {
	return Verification{s, fmt.Sprintf(format, args...)}, nil
}

// Verify checks the record against its signatures.
func (r Run) Verify() (Verification, error) {
	// In this order, a run that ends meanwhile cannot look cut.
	running := r.Running()
	head, err := os.ReadFile(r.headPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Verification{}, err
	}
	f, err := os.Open(r.Path())
	if err != nil {
		return Verification{}, err
	}
	defer f.Close()
	k, err := newKey(os.ReadFile(keyPath(r.home)))
	if errors.Is(err, fs.ErrNotExist) {
		return found(Unproven, "there is no record.key here to check it with")
	} else if err != nil {
		return Verification{}, err
	}
	return verify(f, k, r.ID, bytes.TrimRight(head, " "), running)
}

func verify(in io.Reader, k key, run string, head []byte, running bool) (Verification, error) {
	headLines := -1
	if k.signed(inHead, run, head) {
		headLines = int(gjson.GetBytes(head, "lines").Int())
	}
	hash, reader := sha256.New(), bufio.NewReaderSize(in, maxLine)
	matches := func(signed []byte) bool {
		return gjson.GetBytes(signed, "sha256").Str == hex.EncodeToString(hash.Sum(nil))
	}
	lines, proven, ended, torn := 0, 0, false, false
	for {
		line, err := reader.ReadSlice('\n')
		switch {
		case ended && len(line) > 0:
			return found(Changed, "text was added after the signed exit at line %d", lines)
		case errors.Is(err, bufio.ErrBufferFull):
			return found(Changed, "line %d is longer than any that rontye writes", lines+1)
		case err != nil && !errors.Is(err, io.EOF):
			return Verification{}, err
		}
		if err != nil {
			torn = len(line) > 0
			break
		}
		if t := Line(line).Type(); (t == checkpointType || t == flow.Exit{}.Type()) && bytes.Contains(line, []byte(sigField)) {
			switch signer := gjson.GetBytes(line, "key").Str; {
			case proven == 0 && signer != k.id:
				return found(Unproven, "it was signed with another key than the one here; verify it where it ran")
			case !k.signed(inRecord, run, line):
				return found(Changed, "the signature at line %d is not of that line and this run", lines+1)
			case !matches(line):
				return found(Changed, "%s between lines %d and %d", change(lines, line), proven+1, lines+1)
			}
			proven, ended = lines+1, t != checkpointType
		}
		hash.Write(line)
		if lines++; lines == headLines {
			if !matches(head) {
				return found(Changed, "it was edited between lines %d and %d", min(proven+1, lines), lines)
			}
			proven = lines
		}
	}
	switch {
	case ended:
		return found(Intact, "%s, signed from start to exit", Count(lines, "line"))
	case lines < headLines:
		return found(Cut, "the run wrote %s, and %d are left", Count(headLines, "line"), lines)
	case running && headLines < 0 && lines > 1: // anyone can hold a file's lock
		return found(Unproven, "it seems to be running, but nothing signed says so")
	case running:
		return found(Running, "%d of %s so far are signed and intact", proven, Count(lines, "line"))
	case headLines < 0 && proven == 0:
		return found(Cut, "it has no signature: its end was removed, or the run died as it started")
	case headLines < 0:
		return found(Cut, "its end is missing, and the run did not crash; lines 1 to %d are intact", proven)
	case proven < lines || torn:
		return found(Unproven, "the run crashed; lines 1 to %d are intact, but what follows is unsigned", proven)
	}
	return found(Crashed, "the run ended without an exit line, and all that it wrote is intact: %s", Count(lines, "line"))
}

// change says how the lines before a checkpoint differ from what it signed.
func change(lines int, checkpoint []byte) string {
	switch n := lines - int(gjson.GetBytes(checkpoint, "lines").Int()); {
	case n < 0:
		return Count(-n, "line") + " removed"
	case n > 0:
		return Count(n, "line") + " added"
	}
	return "it was edited"
}
