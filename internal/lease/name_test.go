package lease

import (
	"strings"
	"testing"
)

func TestParseName(t *testing.T) {
	longest := strings.Repeat("🦀", MaxNameLength)
	for text, expected := range map[string]Name{
		"acme/web/PR 42\r\n": "acme/web/PR 42", longest: Name(longest), "cbx_1": "cbx_1",
		longest + "x": "", " ": "", "a\nb": "", "a\u202eb": "", "\xff": "", "CBX_0123456789AB": "", "docker/cbx_0123456789ab": "",
	} {
		if actual, err := ParseName(text); actual != expected || (err == nil) != (expected != "") {
			t.Errorf("ParseName(%.20q) = %.20q, %v", text, actual, err)
		}
	}
}

func FuzzMarker_RoundTripsName(f *testing.F) {
	f.Add("acme/web/pr-42")
	f.Add("x\" tf_nonce=forged;" + strings.Repeat("🦀", 150))
	f.Fuzz(func(t *testing.T, text string) {
		name, err := ParseName(text)
		if err != nil {
			return
		}
		labels := Lease{ID: NewRandomID(), NameBinding: NameBinding{Name: name}}.CreateMetadata("").Labels
		if labels.decodeName() != name {
			t.Errorf("the marker has the name %q", labels.decodeName())
		}
		for key, value := range labels {
			if len(value) > maxMarkerValue || strings.Trim(value, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
				t.Errorf("%s is %q", key, value)
			}
		}
	})
}

func TestParseName_NormalizesUnicode(t *testing.T) {
	if name, err := ParseName("cafe\u0301"); err != nil || name != "caf\u00e9" {
		t.Errorf("name = %+q, error = %v; expected the NFC form", name, err)
	}
}
