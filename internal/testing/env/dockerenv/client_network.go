package dockerenv

// RunInNetwork calls run in the engine's network, to which the sockets and processes that it creates belong.
func (e *Engine) RunInNetwork(run func() error) error { return e.runInNetworkNamespace(run) }
