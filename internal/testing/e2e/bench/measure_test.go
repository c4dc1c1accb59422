//go:build bench && linux

package bench

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	defaultRounds = 5
	maxSize       = 9_000_000 // the number of VMIDs in the default range
)

// getSize reads a variable that sets the workload size.
func getSize(t *testing.T, name string, defaultValue int) int {
	t.Helper()
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return defaultValue
	}
	size, err := strconv.Atoi(text)
	if err != nil || size < 1 || size > maxSize {
		t.Fatalf("%s is %q, expected an integer from 1 to %d", name, text, maxSize)
	}
	return size
}

// A metric names one quantity that a variant measures.
type metric string

// A sample is one variant's measurements in one round.
type sample map[metric]float64

// A series is one metric's value in each round.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// A variant is one of the compared implementations. Each run is a subtest, and leaves no state for the next.
type variant struct {
	name    string
	run     func(*testing.T) sample
	samples map[metric]series
}

// measureVariants runs every variant once in each round, after a round of warm-up that it discards. The
// order rotates, so that no variant always runs first.
func measureVariants(t *testing.T, defaultRoundCount int, variants ...*variant) {
	t.Helper()
	for _, v := range variants {
		v.samples = map[metric]series{}
	}
	for round := range getSize(t, "BENCH_ROUNDS", defaultRoundCount) + 1 {
		for i := range variants {
			v := variants[(round+i)%len(variants)]
			var actual sample
			if !t.Run(fmt.Sprintf("round %d %s", round, v.name), func(t *testing.T) { actual = v.run(t) }) {
				t.FailNow()
			}
			if actual == nil {
				t.Skipf("%s did not run, so nothing can be compared", v.name)
			}
			if round == 0 {
				continue
			}
			for name, value := range actual {
				v.samples[name] = append(v.samples[name], value)
			}
		}
	}
}

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// measureMilliseconds returns the duration of workload in milliseconds.
func measureMilliseconds(workload func()) float64 {
	start := time.Now()
	workload()
	return toMilliseconds(time.Since(start))
}
