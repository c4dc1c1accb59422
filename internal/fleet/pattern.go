package fleet

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A NamePattern is a lease's name, or a prefix that ends in "*". No pattern matches a fixed lease.
type NamePattern string

// ParseNamePattern ignores surrounding space. The caller prefixes its error with the setting's name.
func ParseNamePattern(text string) (NamePattern, error) {
	prefix, isWildcard := strings.CutSuffix(strings.TrimSpace(text), "*")
	if !isWildcard {
		name, err := lease.ParseName(text)
		return NamePattern(name), err
	}
	// A prefix may be as long as a name, end in a space or have the format of a lease ID.
	if _, err := lease.ParseName(strings.TrimSpace(text)); err != nil {
		if _, err := lease.ParseName(prefix); err != nil {
			return "", err
		}
	}
	return NamePattern(norm.NFC.String(prefix) + "*"), nil
}

func (p NamePattern) cutWildcard() (string, bool) { return strings.CutSuffix(string(p), "*") }

// Matches reports whether the pattern matches a name. It is case-sensitive.
func (p NamePattern) Matches(name lease.Name) bool {
	prefix, isWildcard := p.cutWildcard()
	return name != "" && (string(name) == string(p) || isWildcard && strings.HasPrefix(string(name), prefix))
}

// A LabelList is KEY=VALUE, or several joined by commas. A value may contain commas and equals signs
// too, so the list is split only as it is compared with a lease's labels.
type LabelList string

// FormatLabels formats labels as a LabelList that matches them.
func FormatLabels(labels lease.Labels) LabelList {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return LabelList(strings.Join(pairs, ","))
}

// ParseLabelList checks that the text starts with a key. The caller prefixes its error with the text.
func ParseLabelList(text string) (LabelList, error) {
	key, _, ok := strings.Cut(text, "=")
	if key = strings.TrimSpace(key); !ok || key == "" {
		return "", errors.New("is not KEY=VALUE")
	}
	return LabelList(norm.NFC.String(text)), nil // Terraform normalises every value
}

// Matches reports whether the whole list can be parsed as a subset of the labels. Space around a key, and
// at the end, is ignored.
func (list LabelList) Matches(labels lease.Labels) bool {
	for text := string(list); ; {
		key, rest, hasSeparator := strings.Cut(text, "=")
		value, hasKey := labels[strings.TrimSpace(key)]
		rest, valueMatches := strings.CutPrefix(rest, value)
		if !hasSeparator || !hasKey || !valueMatches {
			return false
		}
		if strings.TrimSpace(rest) == "" {
			return true
		}
		var hasNext bool
		if text, hasNext = strings.CutPrefix(rest, ","); !hasNext {
			return false
		}
	}
}

// matchesLeniently is like Matches, but also ignores space around a value, and extra commas.
func (list LabelList) matchesLeniently(labels lease.Labels) bool {
	for text := string(list); ; {
		key, rest, hasSeparator := strings.Cut(text, "=")
		value, hasKey := labels[strings.TrimFunc(key, isSeparator)]
		if !strings.HasPrefix(rest, value) {
			rest = strings.TrimSpace(rest)
		}
		rest, valueMatches := strings.CutPrefix(rest, value)
		if !hasSeparator || !hasKey || !valueMatches {
			return false
		}
		if strings.TrimFunc(rest, isSeparator) == "" {
			return true
		}
		if text = strings.TrimSpace(rest); !strings.HasPrefix(text, ",") {
			return false
		}
	}
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }
