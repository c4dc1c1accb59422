package common

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxNameLength is checked separately from the patterns: compiling counted repetitions would slow program startup.
const maxNameLength = 255

const maxDomainLabel = 63

var (
	namePattern   = regexp.MustCompile(`^([\pL\pN_][^\pC]*)?$`)
	domainPattern = regexp.MustCompile(`^(\*\.)?([a-z0-9_-]+\.)+[a-z][a-z0-9-]*$`)
	zeroPattern   = regexp.MustCompile(`^(0+ *[hms]? *)+$`)
)

// TrimStrings removes leading and trailing whitespace from each string.
func TrimStrings(texts ...*string) {
	for _, text := range texts {
		*text = strings.TrimSpace(*text)
	}
}

// CheckName validates an optional attribute that names a snapshot, an image or a region.
func CheckName(attribute, name string) error {
	if len(name) > maxNameLength || !namePattern.MatchString(name) {
		return lease.NewAttributeError(attribute, "must be a name or an ID: up to 255 printable characters, starting with a letter or a digit")
	}
	return nil
}

// IsZeroInterval reports whether text, in lower case, is a duration of zero.
func IsZeroInterval(text string) bool { return zeroPattern.MatchString(text) }

// NormaliseInterval normalises a duration in whole minutes that may be unset.
func NormaliseInterval(attribute string, text *string) error {
	if *text == "" {
		return nil
	}
	d, err := lease.ParseDuration(*text)
	switch {
	case err != nil:
		return &lease.AttributeError{Attribute: attribute, Err: err}
	case d%time.Minute != 0:
		return lease.NewAttributeError(attribute, `must be a whole number of minutes, such as "30m"`)
	}
	*text = lease.FormatDuration(d)
	return nil
}

// NormaliseNetworks returns a set of at most limit IPv4 networks.
func NormaliseNetworks(attribute string, entries []string, limit int) ([]string, error) {
	return normaliseSet(attribute, entries, limit, `an IPv4 network such as "10.0.0.0/8"`, func(text string) (string, bool) {
		if !strings.Contains(text, "/") {
			text += "/32"
		}
		prefix, err := netip.ParsePrefix(text)
		return prefix.Masked().String(), err == nil && prefix.Addr().Is4()
	})
}

// NormaliseDomains returns a set of at most limit domains.
func NormaliseDomains(attribute string, entries []string, limit int) ([]string, error) {
	return normaliseSet(attribute, entries, limit, `a domain such as "example.com" or "*.example.com"`, func(text string) (string, bool) {
		text = strings.TrimSuffix(strings.ToLower(text), ".")
		return text, len(text) <= maxNameLength && domainPattern.MatchString(text)
	})
}

// normaliseSet refuses a blank entry, since discarding the only entry would remove the restriction.
func normaliseSet(attribute string, entries []string, limit int, expected string, normalise func(string) (string, bool)) ([]string, error) {
	var set []string
	for _, entry := range entries {
		normalised, ok := normalise(strings.TrimSpace(entry))
		if !ok {
			return nil, lease.NewAttributeError(attribute, "has %.80q, which is not %s", entry, expected)
		}
		set = append(set, normalised)
	}
	if set = backend.NormalizeSet(set); len(set) > limit {
		return nil, lease.NewAttributeError(attribute, "has %d entries; Daytona's limit is %d", len(set), limit)
	}
	return set, nil
}

// CheckDomains refuses the normalised domains that do not match accepted, which rule describes.
func CheckDomains(attribute string, domains []string, accepted *regexp.Regexp, rule string) error {
	for _, domain := range domains {
		tooLong := slices.ContainsFunc(strings.Split(domain, "."), func(label string) bool { return len(label) > maxDomainLabel })
		if tooLong || !accepted.MatchString(domain) {
			return lease.NewAttributeError(attribute, "has %.80q, which Daytona refuses: each part allows up to %d letters, "+
				"digits and inner hyphens, and %s", domain, maxDomainLabel, rule)
		}
	}
	return nil
}
