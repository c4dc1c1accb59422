package cache

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestGet_FreshLoadBeginsAfterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sharedCache Cache[string, int]
		loadCount, response := 0, make(chan struct{})
		load := func() (int, error) { loadCount++; <-response; return loadCount, t.Context().Err() }
		var actual [4]int
		for i, age := range []Age{Fresh, Cached, Fresh, Fresh} {
			go func() { actual[i], _ = sharedCache.Get(t.Context(), "key", age, load) }()
			synctest.Wait()
		}
		close(response)
		synctest.Wait()
		if actual[0] != 1 || actual[1] == 0 || actual[2] != 2 || actual[3] != 2 {
			t.Errorf("values = %v; expected the last two calls to share the second load", actual)
		}
	})
}

func TestGet_DoesNotCacheError(t *testing.T) {
	var sharedCache Cache[string, int]
	_, failure := sharedCache.Get(t.Context(), "key", Cached, func() (int, error) { return 0, context.Canceled })
	actual, err := sharedCache.Get(t.Context(), "key", Cached, func() (int, error) { return 7, nil })
	if !errors.Is(failure, context.Canceled) || actual != 7 || err != nil {
		t.Errorf("first Get: error %v; second Get: value %d, error %v", failure, actual, err)
	}
}
