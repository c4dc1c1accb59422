package lease

import (
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func newLease(intent Fields) Lease {
	return Lease{
		ID: "cbx_abcdef123456", Attempt: Attempt{
			Intent: intent, Fingerprint: intent.Fingerprint(), Nonce: NewNonce(), Address: "crabbox-cbx-abcdef123456",
			SubmittedAt: time.Unix(1900000000, 0), Deadline: time.Unix(1900003600, 0),
		},
	}
}

func TestCreateMetadata_FollowsCrabboxConventions(t *testing.T) {
	l := newLease(Fields{})
	expected := Labels{
		"crabbox": "true", "keep": "true", "created_by": "crabbox", "created_at": "1900000000",
		"lease": "cbx_abcdef123456", "slug": "blue-prawn", "provider_key": "crabbox-cbx-abcdef123456",
		"tf_fingerprint": string(l.Fingerprint), "tf_nonce": string(l.Nonce), "tf_address": "crabbox-cbx-abcdef123456",
		"tf_deadline": "1900003600", "tf_intent": "1", "tf_intent_00": "pn6q",
	}
	if diff := cmp.Diff(expected, l.CreateMetadata("").Labels); diff != "" {
		t.Errorf("labels (-expected +actual):\n%s", diff)
	}
	l.Deadline = time.Time{}
	if labels := l.CreateMetadata("custom").Labels; labels[LabelSlug] != "custom" || labels[LabelDeadline] != "none" {
		t.Errorf("with a slug and no deadline: %v", labels)
	}
}

// 48 labels of 63 characters encode 1,890 bytes.
func TestCreateMetadata_EncodesIntentUpToLimit(t *testing.T) {
	for size, fits := range map[int]bool{1890: true, 1891: false} {
		l := newLease(Fields{"k": encodeJSON(strings.Repeat("x", size-len(`{"k":""}`)))})
		labels := l.CreateMetadata("").Labels
		if actual := labels.decodeIntent() != nil; actual != fits || labels.Marker() != l.Marker() {
			t.Errorf("%d bytes: intent encoded = %t, marker %v", size, actual, labels.Marker())
		}
	}
}

var markerKeyPattern, markerValuePattern = regexp.MustCompile(`^[a-z0-9_]{1,63}$`), regexp.MustCompile(`^[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?$`)

// For any input, the metadata's values are valid label values, and round-trip.
func FuzzCreateMetadata(f *testing.F) {
	f.Add("", "")
	f.Add("Box\nlease=cbx_000000000000", "a\r\ntf_nonce=x <&> \u2028 \xff")
	f.Add(strings.Repeat("s", MaxSlugLength), strings.Repeat("é", 900))
	f.Fuzz(func(t *testing.T, name, value string) {
		slug, _ := ParseSlug(name)
		l := newLease(Fields{FieldLabels: encodeJSON(Labels{"note": value})})
		labels := l.CreateMetadata(slug).Labels
		for key, value := range labels {
			if !markerKeyPattern.MatchString(key) || !markerValuePattern.MatchString(value) {
				t.Errorf("the metadata has %q=%q", key, value)
			}
		}
		if labels.Marker() != l.Marker() {
			t.Errorf("marker = %v, expected %v", labels.Marker(), l.Marker())
		}
		if diff := cmp.Diff(l.Intent, labels.decodeIntent()); diff != "" && labels[LabelIntent] != "0" {
			t.Errorf("intent (-expected +actual):\n%s", diff)
		}
	})
}

// Any user who can edit a machine can edit its labels. That may lose the intent, but not change it.
func FuzzLabels_DetectsEditedMarker(f *testing.F) {
	for _, key := range []string{LabelIntent, formatChunkKey(LabelIntent, 0), LabelFingerprint, LabelNonce, LabelDeadline, labelCreatedAt} {
		for _, value := range []string{"", "-1", "9223372036854775807", "pn6q", "nz2wy3a", "a\nb"} {
			f.Add(key, value)
		}
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		l := newLease(Fields{FieldSlug: encodeJSON("s")})
		m := Machine{Address: l.Address, Labels: l.CreateMetadata("").Labels}
		m.Labels[key] = value
		if actual := m.Labels.decodeIntent(); actual != nil && actual.Fingerprint() != m.Labels.Marker().Fingerprint {
			t.Errorf("the intent %s does not have the marker's fingerprint", actual)
		}
		if owned := l.Owns(m); owned != (m.Labels.Marker() == l.Marker()) {
			t.Errorf("owned = %t with the marker %v", owned, m.Labels.Marker())
		}
		if _, err := m.Labels.parseTime(key).MarshalJSON(); err != nil {
			t.Errorf("a time that state cannot store: %v", err)
		}
	})
}

func FuzzLabels_CannotOverrideMarker(f *testing.F) {
	for key := range newLease(Fields{}).CreateMetadata("").Labels {
		f.Add(key, "x")
		f.Add(strings.ToUpper(key), "x")
		f.Add(key+"\n", "x")
	}
	f.Add("team", "a\nlease=cbx_000000000000")
	f.Add("\u212aeep", "false")
	f.Fuzz(func(t *testing.T, key, value string) {
		userLabels := Labels{key: value}
		if userLabels.Validate() != nil {
			return
		}
		l := newLease(Fields{FieldLabels: encodeJSON(userLabels)})
		metadata := l.CreateMetadata("").Labels
		merged := maps.Clone(metadata)
		merged[strings.ToLower(strings.TrimSpace(key))] = value // as the most lenient backend would parse it
		if merged.Marker() != l.Marker() || len(merged) != len(metadata)+1 || strings.ContainsAny(key, "=\r\n") {
			t.Errorf("%q=%q changes the metadata", key, value)
		}
	})
}
