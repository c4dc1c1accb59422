package proxmox

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	descriptionHeader   = "crabbox labels"
	maxDescriptionBytes = 8192
	maxNoteBytes        = 2048
	// markup would be rendered in the web interface, which displays a description as Markdown.
	markup = "%<>&[]*`\\"
)

func (s *guestSpec) normalizeDescription() error {
	s.Description = strings.TrimSpace(strings.ReplaceAll(strings.ReplaceAll(s.Description, byteOrderMark, ""), "\r\n", "\n"))
	switch {
	case len(s.Description) > maxNoteBytes:
		return lease.NewAttributeError("description", "has %d bytes; the limit is %d", len(s.Description), maxNoteBytes)
	case strings.ContainsFunc(s.Description, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }):
		return lease.NewAttributeError("description", "has a control character other than a line break or a tab")
	}
	return nil
}

// formatDescription writes the user's note, and then the create metadata and the user's labels as the Crabbox CLI does.
func formatDescription(note string, metadata lease.CreateMetadata, userLabels lease.Labels) string {
	labels := lease.Labels{}
	maps.Copy(labels, userLabels)
	maps.Copy(labels, metadata.Labels)
	labels[lease.LabelProvider] = "proxmox"

	var text strings.Builder
	if note != "" {
		// A line with no "=" is not a label, to the provider or the Crabbox CLI. Markdown renders the entity as "=".
		text.WriteString(strings.ReplaceAll(note, "=", "&#61;") + "\n\n")
	}
	text.WriteString(descriptionHeader + "\n")
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		text.WriteString(key + "=" + escapeLabelValue(labels[key]) + "\n")
	}
	return text.String()
}

// escapeLabelValue encodes a value as one line, and escapes its leading and trailing spaces.
func escapeLabelValue(value string) string {
	var text strings.Builder
	for i, b := range []byte(value) {
		if isEdge := i == 0 || i == len(value)-1; b < ' ' || b > '~' || b == ' ' && isEdge || strings.IndexByte(markup, b) >= 0 {
			fmt.Fprintf(&text, "%%%02X", b)
		} else {
			text.WriteByte(b)
		}
	}
	return text.String()
}

// readLabels reads a description that users may have extended. Reading starts at the header and a
// key's first line applies, so a note above or below the labels overrides none of them.
func readLabels(description string) lease.Labels {
	lines := strings.Split(description, "\n")
	start := max(0, slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == descriptionHeader }))
	labels := lease.Labels{}
	for _, line := range slices.Concat(lines[start:], lines[:start]) {
		key, value, found := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if _, duplicate := labels[key]; duplicate || !found || key == "" {
			continue
		}
		if unescaped, err := url.PathUnescape(value); err == nil {
			value = unescaped
		}
		labels[key] = value
	}
	return labels
}

// checkDescription checks the size of the longest description that the intent can produce.
func checkDescription(intent lease.Intent, note string) error {
	fields, latest := intent.Fields(), time.Unix(9_999_999_999, 0)
	if intent.Pool != "" { // any name may be claimed later
		intent.Name = lease.Name(strings.Repeat(string(unicode.MaxRune), lease.MaxNameLength))
	}
	longest := lease.Lease{
		Project: intent.Project, PoolMembership: lease.PoolMembership{Pool: intent.Pool},
		ID:          cmp.Or(intent.ID, lease.NewRandomID()),
		NameBinding: lease.NameBinding{Name: intent.Name},
		Attempt: lease.Attempt{
			Intent: fields, Fingerprint: fields.Fingerprint(), Nonce: lease.Nonce(strings.Repeat("n", 63)),
			Address: lease.Address(number(maxVMID).String()), SubmittedAt: latest, Deadline: latest,
		},
	}
	metadata := longest.CreateMetadata(intent.Slug)
	switch size := len(formatDescription(note, metadata, intent.Labels)); {
	case size <= maxDescriptionBytes:
		return nil
	case note != "" && len(formatDescription("", metadata, intent.Labels)) <= maxDescriptionBytes:
		return lease.NewAttributeError(string(intent.Spec.Kind())+".description",
			"has %d characters with the marker and the labels, and Proxmox allows %d: shorten it", size, maxDescriptionBytes)
	default:
		return lease.NewAttributeError(lease.FieldLabels,
			"produce a description of up to %d characters, and Proxmox allows %d: use fewer or shorter labels", size, maxDescriptionBytes)
	}
}
