package env

import (
	"context"
	"fmt"
	"time"
)

// waitTimeout is much longer than any step requires, so that no test times out under high CPU load.
const waitTimeout = 3 * time.Minute

// WaitUntil polls until checkReady returns nil. After three minutes it returns checkReady's last error.
func WaitUntil(checkReady func(context.Context) error) error {
	return pollUntilReady(nil, checkReady)
}

func pollUntilReady(abort <-chan struct{}, checkReady func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	for {
		err := checkReady(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-abort:
			return fmt.Errorf("exited before it was ready: %w", err)
		case <-ctx.Done():
			return fmt.Errorf("not ready after %s: %w", waitTimeout, err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
