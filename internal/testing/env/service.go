package env

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// A Service is a running system that a test has started.
type Service interface {
	// Stop terminates its processes and removes its files.
	Stop() error
	// Logs returns the last lines of its processes' output.
	Logs() string
}

// BindToTest binds a service that was started to the lifetime of one test, which is skipped or failed by Check if err is set.
func BindToTest[S Service](tb testing.TB, service S, err error) S {
	tb.Helper()
	Check(tb, err)
	tb.Cleanup(func() {
		if err := service.Stop(); err != nil {
			tb.Errorf("stop %T: %v", service, err)
		}
	})
	logOnFailure(tb, service)
	return service
}

func logOnFailure(tb testing.TB, service Service) {
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(service.Logs())
		}
	})
}

// Shared is one service for all the tests of a package, started by the first that uses it.
type Shared[S Service] struct {
	get  func() (S, error)
	stop func() error
}

// NewShared returns a Shared that runs start at most once. Pass it to Main, which stops it.
func NewShared[S Service](start func() (S, error)) *Shared[S] {
	s := &Shared[S]{stop: func() error { return nil }}
	s.get = sync.OnceValues(func() (S, error) {
		service, err := start()
		if err == nil {
			s.stop = service.Stop
		}
		return service, err
	})
	return s
}

// Get returns the running service. The test is skipped or failed by Check if it cannot start.
func (s *Shared[S]) Get(tb testing.TB) S {
	tb.Helper()
	service, err := s.get()
	Check(tb, err)
	logOnFailure(tb, service)
	return service
}

// Stop stops the service if any test has started it. Call it once the tests have ended.
func (s *Shared[S]) Stop() error { return s.stop() }

// Main is a complete TestMain: it clears the environment, runs the tests, stops the shared services and exits.
func Main(m *testing.M, shared ...interface{ Stop() error }) {
	ClearEnv()
	code := m.Run()
	for _, s := range shared {
		if err := s.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stop a shared service:", err)
			code = 1
		}
	}
	os.Exit(code)
}
