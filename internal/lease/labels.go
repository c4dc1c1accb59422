package lease

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Limits on the labels that a user sets on a lease.
const (
	MaxLabels           = 32
	MaxLabelKeyLength   = 63
	MaxLabelValueLength = 256
)

// Labels are the keys and values on a machine.
type Labels map[string]string

var labelKeyPattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._/-]*[A-Za-z0-9])?$`)

// Keys by which this provider or the Crabbox CLI determines a machine's ownership and expiry.
var (
	reservedKeys = []string{
		LabelCrabbox, LabelKeep, LabelLease, LabelSlug, LabelProvider, labelProviderKey, labelCreatedBy,
		labelCreatedAt, "state", "expires_at", "ttl", "ttl_secs",
	}
	reservedPrefixes = []string{"tf_", "fixed_", "crabbox.dev/"}
)

// IsReservedLabel reports whether a user's label with that key could be parsed as part of a marker.
func IsReservedLabel(key string) bool {
	key = strings.ToLower(key)
	return slices.Contains(reservedKeys, key) ||
		slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// Validate refuses a user's labels if they could be parsed as part of a marker.
func (l Labels) Validate() error {
	if len(l) > MaxLabels {
		return fmt.Errorf("has %d entries; the limit is %d", len(l), MaxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(l)) {
		switch {
		case len(key) > MaxLabelKeyLength || !labelKeyPattern.MatchString(key):
			return fmt.Errorf("has the key %.80q: use up to %d letters, digits and inner . _ / -", key, MaxLabelKeyLength)
		case IsReservedLabel(key):
			return fmt.Errorf("has the key %q, which is reserved for the ownership marker", key)
		case len(l[key]) > MaxLabelValueLength:
			return fmt.Errorf("has %d bytes under %q; the limit is %d", len(l[key]), key, MaxLabelValueLength)
		}
	}
	return nil
}
