package landlock

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// madeSet holds the sockets and terminals that the run made. Each stays pinned,
// since the host's can be given the same inode number once it is gone.
type madeSet struct {
	mu      sync.Mutex
	pinned  map[ID]int
	sweepAt int
}

func (s *madeSet) add(dir int, name string) error {
	fd, err := unix.Openat(dir, name, pinFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	st, err := statFD(fd)
	if err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pinned == nil {
		s.pinned = map[ID]int{}
	}
	if len(s.pinned) >= s.sweepAt {
		for id, old := range s.pinned {
			if st, err := statFD(old); err != nil || st.Nlink == 0 {
				unix.Close(old)
				delete(s.pinned, id)
			}
		}
		s.sweepAt = 2*len(s.pinned) + 16
	}
	if old, ok := s.pinned[idOf(&st)]; ok {
		unix.Close(old)
	}
	s.pinned[idOf(&st)] = fd
	return nil
}

func (s *madeSet) has(id ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	fd, ok := s.pinned[id]
	if !ok {
		return false
	}
	st, err := statFD(fd)
	return err == nil && st.Nlink > 0
}
