// Package observed compares a simulator's responses with those recorded from a real server.
package observed

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// LoadRecording reads a recording, one JSON value per line, from the observed directory
// below CRABBOX_TEST_SCHEMAS. It skips the test if that variable is not set.
func LoadRecording[Exchange any](tb testing.TB, name string) []Exchange {
	tb.Helper()
	dir := os.Getenv("CRABBOX_TEST_SCHEMAS")
	if dir == "" {
		tb.Skipf("set CRABBOX_TEST_SCHEMAS to a directory that contains observed/%s", name)
	}
	data, err := os.ReadFile(filepath.Join(dir, "observed", name))
	if err != nil {
		tb.Fatalf("CRABBOX_TEST_SCHEMAS is set: %v", err)
	}
	var exchanges []Exchange
	for line := range strings.Lines(string(data)) {
		var e Exchange
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			tb.Fatalf("%s, line %d: %v", name, len(exchanges)+1, err)
		}
		exchanges = append(exchanges, e)
	}
	if len(exchanges) == 0 {
		tb.Fatalf("%s is empty", name)
	}
	return exchanges
}

// Fields contain the leaves of a response, under paths such as "data[].name". The
// items of a list share a path, which contains each distinct value once.
type Fields map[string][]string

// Add adds a decoded JSON value at path.
func (f Fields) Add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			f.Add(path+"."+key, item)
		}
	case []any:
		for _, item := range value {
			f.Add(path+"[]", item)
		}
	default:
		f[path] = append(f[path], fmt.Sprintf("%#v", value))
		slices.Sort(f[path])
		f[path] = slices.Compact(f[path])
	}
}

// A Difference is a field in which the simulator's response is not the recorded one.
type Difference struct {
	Case, Field         string
	Recorded, Simulated []string
}

// CompareFields returns the differences in one case. A field that only one response contains is a difference.
func CompareFields(name string, recorded, simulated Fields) []Difference {
	all := maps.Clone(recorded)
	maps.Copy(all, simulated)
	var differences []Difference
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if !slices.Equal(recorded[field], simulated[field]) {
			differences = append(differences, Difference{name, field, recorded[field], simulated[field]})
		}
	}
	return differences
}

// AllowedDifference lists differences that are intentional.
type AllowedDifference struct {
	Cases  string // a regular expression for the entire name
	Fields string // separated by spaces; each includes the fields below it
	Reason string
}

// CheckDifferences fails the test for each difference that is not allowed, and for each
// allowed field that no longer differs.
func CheckDifferences(tb testing.TB, differences []Difference, allowed []AllowedDifference) {
	tb.Helper()
	remaining := slices.Clone(differences)
	for _, a := range allowed {
		cases := regexp.MustCompile("^(?:" + a.Cases + ")$")
		for field := range strings.FieldsSeq(a.Fields) {
			fields := regexp.MustCompile("^" + regexp.QuoteMeta(field) + `($|[.\[])`)
			matches := func(d Difference) bool { return cases.MatchString(d.Case) && fields.MatchString(d.Field) }
			if !slices.ContainsFunc(differences, matches) {
				tb.Errorf("%s: %s no longer differs; remove it from the allowed differences (%s)", a.Cases, field, a.Reason)
			}
			remaining = slices.DeleteFunc(remaining, matches)
		}
	}
	for _, d := range remaining {
		tb.Errorf("%s: %s is %v, recorded %v", d.Case, d.Field, d.Simulated, d.Recorded)
	}
}
