// Package spawn starts a run's init.
//
// Init is rontye again, and spends most of a run's start-up on loading and
// initialising packages, as rontye itself has just done. To do both at once, this
// package starts init from its own initialisation, when the command line says
// that a run is coming. It imports next to nothing, so that it is among the first.
package spawn
