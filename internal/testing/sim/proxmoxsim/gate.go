package proxmoxsim

// A Gate blocks requests or workers until the test opens it. It then remains open.
type Gate struct {
	server          *Server
	reached, opened chan struct{}
	waiterCount     int
}

// NewGate returns a closed gate.
func (s *Server) NewGate() *Gate {
	return &Gate{server: s, reached: make(chan struct{}), opened: make(chan struct{})}
}

// Reached is closed once a request or worker has reached the gate.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Open unblocks all waiters. Server.WaitUntilIdle then waits for them to finish.
func (g *Gate) Open() {
	g.server.withLock(func() {
		if !isClosed(g.opened) {
			close(g.opened)
			g.server.blockedCount -= g.waiterCount
		}
	})
}

// waitUntilOpen waits at the gate. It reports false if interrupt or the server is closed first.
func (g *Gate) waitUntilOpen(interrupt <-chan struct{}) bool {
	s := g.server
	if !isClosed(g.reached) {
		close(g.reached)
	}
	if isClosed(g.opened) {
		return true
	}
	g.waiterCount++
	s.blockedCount++
	s.changed.Broadcast()
	s.withoutLock(func() {
		select {
		case <-g.opened:
		case <-interrupt:
		case <-s.closed:
		}
	})
	if isClosed(g.opened) {
		return true
	}
	g.waiterCount--
	s.blockedCount--
	return false
}
