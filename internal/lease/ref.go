package lease

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Ref is an import ID: a lease ID, and optionally where to search for its marker.
type Ref struct {
	ID ID
	Site
}

var refPattern = regexp.MustCompile(`^(?:([a-z][a-z0-9_]*)/(?:([A-Za-z0-9][A-Za-z0-9.-]*)/)?)?([^/]*)$`)

// ParseRef parses "ID", "BACKEND/ID" or "BACKEND/LOCATION/ID".
func ParseRef(text string) (Ref, error) {
	kind, rest, qualified := strings.Cut(strings.Trim(strings.TrimSpace(text), "/"), "/")
	if qualified {
		kind = strings.ToLower(kind) + "/" // a Proxmox node's name retains its case
	}
	parts := refPattern.FindStringSubmatch(kind + rest)
	if parts == nil {
		return Ref{}, fmt.Errorf("%.80q is not an import ID: expected LEASE_ID, BACKEND/LEASE_ID or BACKEND/LOCATION/LEASE_ID", text)
	}
	id, err := ParseID(parts[3])
	return Ref{ID: id, Site: Site{Kind: Kind(parts[1]), Location: Location(parts[2])}}, err
}

func (r Ref) String() string {
	parts := []string{string(r.Kind), string(r.Location), string(r.ID)}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/")
}
