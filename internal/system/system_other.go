//go:build !linux

package system

import "errors"

var errLinux = errors.New("the system-wide gateway needs Linux")

func Enter(string) error           { return errLinux }
func Run(Options) error            { return errLinux }
func Status() (State, error)       { return State{}, errLinux }
func Down() error                  { return errLinux }
func ExportCA() ([]byte, error)    { return nil, errLinux }
func InstallCA() (string, error)   { return "", errLinux }
func UninstallCA() (string, error) { return "", errLinux }
