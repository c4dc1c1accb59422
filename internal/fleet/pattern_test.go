package fleet

import (
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestLabelList_MatchesWholeValuesOnly(t *testing.T) {
	labels := lease.Labels{"team": "web", "pr": "31", "note": "x,y=z", "empty": ""}
	for list, expected := range map[LabelList]bool{
		"team=web": true, "team=web,pr=31": true, "pr=31, team=web\r\n": true, "note=x,y=z,pr=31": true, "empty=": true,
		"empty=,pr=31": true, FormatLabels(labels): true,
		"pr=3": false, "pr=311": false, "pr=": false, "team=web,pr=3": false, "team=Web": false, "note=x": false,
		"y=z": false, "absent=": false, "team=web,": false, "team=web,empty": false, "team=web pr=31": false,
	} {
		if actual := list.Matches(labels); actual != expected {
			t.Errorf("%q matches: %t, expected %t", list, actual, expected)
		}
	}
}

func TestNamePattern_MatchesNameOrPrefix(t *testing.T) {
	for text, expected := range map[string]bool{
		"acme/pr-4": true, "\tacme/pr-4\n": true, "acme/*": true, "acme/pr-4*": true, "*": true,
		"acme/pr": false, "Acme/*": false, "*/pr-4": false, "acme/pr-42": false, "acme/pr-_": false,
		strings.Repeat("n", lease.MaxNameLength) + "*": false,
	} {
		pattern, err := ParseNamePattern(text)
		if err != nil || pattern.Matches("acme/pr-4") != expected || pattern.Matches("") {
			t.Errorf("%q: error %v, matches: %t, expected %t", text, err, pattern.Matches("acme/pr-4"), expected)
		}
	}
	for _, text := range []string{"", " ", "a\x00*", "cbx_0123456789ab", strings.Repeat("n", 300) + "*"} {
		if pattern, err := ParseNamePattern(text); err == nil {
			t.Errorf("%q was parsed as %q", text, pattern)
		}
	}
}

func FuzzLabelList_MatchesOnlyContainedValues(f *testing.F) {
	f.Add("web", "3", "a=web")
	f.Add("1,b=2", " ", "a=1,b=2")
	f.Fuzz(func(t *testing.T, valueA, valueB, text string) {
		labels := lease.Labels{"a": valueA, "b": valueB}
		if list := FormatLabels(labels); !list.Matches(labels) {
			t.Errorf("%q does not match the labels that it was formatted from", list)
		}
		list, err := ParseLabelList(text)
		if list.matchesLeniently(labels) && !strings.Contains(text, valueA) && !strings.Contains(text, valueB) {
			t.Errorf("%q leniently matches values that it does not contain", list)
		}
		if err == nil && (list.Matches(nil) || list.Matches(labels) && !strings.Contains(text, "="+valueA) && !strings.Contains(text, "="+valueB)) {
			t.Errorf("%q matches values that it does not contain", list)
		}
	})
}

func FuzzNamePattern_MatchesSourceText(f *testing.F) {
	f.Add("acme/*")
	f.Add(" web ")
	f.Fuzz(func(t *testing.T, text string) {
		pattern, err := ParseNamePattern(text)
		if err == nil && (pattern.Matches("") || !pattern.Matches(lease.Name(strings.TrimSpace(text)))) {
			t.Errorf("%q was parsed as %q", text, pattern)
		}
	})
}
