package redirect

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// queues are the sockets from which a capture takes flows.
type queues struct {
	list  []queue
	loops sync.WaitGroup
}

// queue is a socket, and the function that takes one item from it.
type queue struct {
	file *os.File
	take func(fd int) error
}

func (qs *queues) watch(fd int, take func(fd int) error) {
	q := queue{os.NewFile(uintptr(fd), "capture"), take}
	qs.list = append(qs.list, q)
	conn, _ := q.file.SyscallConn() // fails only on a nil file
	qs.loops.Go(func() {
		for {
			var failed error
			if conn.Read(func(fd uintptr) bool {
				failed = take(int(fd))
				return !errors.Is(failed, unix.EAGAIN)
			}) != nil {
				return
			}
			if failed != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors or memory: flows wait
			}
		}
	})
}

func (qs *queues) close() (err error) {
	for _, q := range qs.list {
		err = errors.Join(err, q.file.SetReadDeadline(time.Unix(1, 0)))
	}
	qs.loops.Wait()
	for _, q := range qs.list {
		// What a process sent just before it exited is still to be seen.
		for control(q.file, q.take) == nil {
		}
		err = errors.Join(err, q.file.Close())
	}
	return err
}

// control runs f on the descriptor of an open file.
func control(file *os.File, f func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
