package env

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

var allocatedPorts sync.Map

// FindFreePort returns an unused port of 127.0.0.1. It is below the kernel's ephemeral range,
// so no connection uses it before a daemon binds it or while that daemon restarts.
func FindFreePort() (port string, err error) {
	for range 100 {
		port = strconv.Itoa(10000 + rand.IntN(22000))
		if _, isAllocated := allocatedPorts.LoadOrStore(port, true); isAllocated {
			continue
		}
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}
