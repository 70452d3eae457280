package policy

// Replace puts another mode and other rules into effect, in one step. From then
// on, TLS is passed through unless decrypt has its host or a rule is about its
// requests.
func (p *Policy) Replace(enforce bool, rules []*Rule, decrypt *HostSet) {
	next := New(enforce, rules...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enforce, p.allow, p.deny, p.passthrough, p.decrypt = enforce, next.allow, next.deny, next.passthrough, decrypt
}
