package record

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rontye/rontye/internal/keyfile"
)

const (
	checkpointLines = 4096
	checkpointAfter = 10 * time.Second

	checkpointType = "checkpoint"
	sigField       = `,"sig":"`
	// headSize is fixed, so that one write replaces a head.
	headSize = 512
)

// role keeps a signature from being used elsewhere: a head made from one of the
// record's own lines would pass a cut off as a crash.
type role string

const (
	inRecord role = "line"
	inHead   role = "head"
)

// key signs a user's records. It is P-256 because the CA has that code paged
// in already, while Ed25519 would first build its tables.
type key struct {
	*ecdsa.PrivateKey
	id string
}

func keyPath(home string) string { return filepath.Join(home, "record.key") }

func (r Run) headPath() string { return filepath.Join(r.home, "heads", r.ID) }

func newKey(seed []byte, err error) (key, error) {
	if err != nil {
		return key{}, err
	} else if len(seed) < 16 {
		return key{}, errors.New("record.key is damaged; move it away to get a new one")
	}
	scalar := sha256.Sum256(seed)
	private, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar[:])
	if err != nil {
		return key{}, err
	}
	public, err := private.PublicKey.Bytes()
	id := sha256.Sum256(public)
	return key{private, hex.EncodeToString(id[:8])}, err
}

func digest(r role, run string, text []byte) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "rontye record\x00%s\x00%s\x00%s", r, run, text))
	return sum[:]
}

// signed reports whether the line ends in this key's signature of the rest of it.
func (k key) signed(r role, run string, line []byte) bool {
	text, rest, _ := bytes.Cut(line, []byte(sigField))
	sig, _ := hex.DecodeString(string(bytes.TrimSuffix(rest, []byte("\"}\n"))))
	return hex.EncodeToString(sig)+"\"}\n" == string(rest) && ecdsa.VerifyASN1(&k.PublicKey, digest(r, run, text), sig)
}

// chain is the running hash of a record, and signs it in two places. Checkpoints
// in the record show a change. The head, a file that follows every write and
// goes when the run ends, tells a crash from a cut.
type chain struct {
	run   Run
	key   func() (key, error)
	hash  hash.Hash
	lines int

	checkedLines int
	checkedAt    time.Time
	head         *os.File
	headLines    int
}

func newChain(run Run) *chain {
	load := sync.OnceValues(func() (key, error) { return newKey(keyfile.Load(keyPath(run.home))) })
	return &chain{run: run, key: load, hash: sha256.New(), checkedAt: time.Now()}
}

func (c *chain) add(lines []byte) {
	c.hash.Write(lines)
	c.lines += bytes.Count(lines, []byte{'\n'})
}

func (c *chain) checkpointDue() bool {
	n := c.lines - c.checkedLines
	return n >= checkpointLines || n > 0 && time.Since(c.checkedAt) >= checkpointAfter
}

// sign closes an open JSON object with the state of the chain and a signature.
func (c *chain) sign(r role, open []byte) ([]byte, error) {
	k, err := c.key()
	if err != nil {
		return nil, err
	}
	line := fmt.Appendf(open, `,"lines":%d,"sha256":"%x","key":"%s"`, c.lines, c.hash.Sum(nil), k.id)
	sig, err := ecdsa.SignASN1(rand.Reader, k.PrivateKey, digest(r, c.run.ID, line))
	return fmt.Appendf(line, "%s%x\"}\n", sigField, sig), err
}

// checkpoint signs a line of the record, and adds it to the chain.
func (c *chain) checkpoint(open []byte) ([]byte, error) {
	line, err := c.sign(inRecord, open)
	c.add(line)
	c.checkedLines, c.checkedAt = c.lines, time.Now()
	return line, err
}

// moveHead calls write, and moves the head past what it wrote. The slow part
// comes first, as a crash between the two leaves lines unsigned.
func (c *chain) moveHead(write func() error) error {
	if c.lines == c.headLines {
		return nil
	}
	head, err := c.sign(inHead, []byte(`{"type":"head"`))
	if err == nil && c.head == nil {
		c.head, err = createPrivate(c.run.headPath())
	}
	if err := errors.Join(err, write()); err != nil {
		return err
	}
	c.headLines = c.lines
	_, err = c.head.WriteAt(append(head, bytes.Repeat([]byte{' '}, headSize-len(head))...), 0)
	return err
}

func (c *chain) close(ended bool) {
	if c.head == nil {
		return
	}
	_ = c.head.Close()
	if ended {
		_ = os.Remove(c.head.Name()) // one that stays is ignored
	}
}
