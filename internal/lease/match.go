package lease

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Owns reports whether m matches the complete marker and identity of the current attempt.
func (l Lease) Owns(m Machine) bool { return l.Nonce != "" && len(l.ListDifferences(m)) == 0 }

// ListDifferences lists the attributes in which m differs from the lease's machine.
func (l Lease) ListDifferences(m Machine) []string {
	var differences []string
	compare := func(name, actual, expected string) {
		if actual != expected {
			differences = append(differences, fmt.Sprintf("%s is %.80q, not %q", name, actual, expected))
		}
	}
	compare("its kind", string(m.Kind), string(l.Kind))
	if !m.Renamable {
		compare("its address", string(m.Address), string(l.Address))
	}
	marker := l.Marker().toLabels()
	if l.Name != "" || l.Pool != "" {
		delete(marker, LabelDeadline) // it retains its first value, while the lease's deadline changes
	}
	for _, key := range slices.Sorted(maps.Keys(marker)) {
		compare("the label "+key, m.Labels[key], marker[key])
	}
	for _, attribute := range slices.Sorted(maps.Keys(l.Identity)) {
		compare(attribute, m.Identity[attribute], l.Identity[attribute])
	}
	return differences
}

// PartiallyMatches reports whether m has any attribute that only this lease's machine should have. An address
// or a fingerprint does not count: unrelated leases reuse addresses and share fingerprints.
func (l Lease) PartiallyMatches(m Machine) bool {
	marker := m.Labels.Marker()
	return marker.ID == l.ID || marker.Nonce == l.Nonce || l.SharesIdentity(m)
}

// SharesIdentity reports whether m has any attribute of the recorded identity.
func (l Lease) SharesIdentity(m Machine) bool {
	for attribute, value := range l.Identity {
		if value != "" && m.Identity[attribute] == value {
			return true
		}
	}
	return false
}

// WithoutIdentity is the lease as it was before its machine was observed.
func (l Lease) WithoutIdentity() Lease {
	l.Identity, l.OperationID = nil, ""
	return l
}

// DescribeMachines formats machines for a message.
func DescribeMachines(machines ...Machine) string {
	names := make([]string, len(machines))
	for i, m := range machines {
		names[i] = fmt.Sprintf("%s %.80q", m.Kind, m.Address)
	}
	slices.Sort(names)
	return strings.Join(names, " and ")
}

func (id Identity) String() string {
	attributes := make([]string, 0, len(id))
	for _, attribute := range slices.Sorted(maps.Keys(id)) {
		attributes = append(attributes, attribute+"="+id[attribute])
	}
	return strings.Join(attributes, " ")
}
