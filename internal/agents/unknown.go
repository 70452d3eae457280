package agents

// Unknown is the snapshot for agents whose settings cannot be seen, such as those
// of other users and machines.
func Unknown() *Snapshot {
	const nowhere = "/dev/null/none"
	return Take(Env{Home: nowhere, Project: nowhere, Temp: nowhere, Getenv: func(string) string { return "" }})
}
