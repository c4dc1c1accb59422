package proxmox

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// maxHostnameLength is the Linux limit.
	maxHostnameLength = 64
	maxDNSEntries     = 16
	dnsLabel          = `[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`
)

var dnsName = regexp.MustCompile(`^` + dnsLabel + `(\.` + dnsLabel + `)*$`)

func (s *guestSpec) normalizeDNS() (err error) {
	if s.Hostname, err = parseDNSName("hostname", s.Hostname); err != nil {
		return err
	}
	switch {
	case len(s.Hostname) > maxHostnameLength:
		return lease.NewAttributeError("hostname", "has %d characters; the limit is %d", len(s.Hostname), maxHostnameLength)
	case parseGuestName(s.Hostname).id != "":
		return lease.NewAttributeError("hostname", "has the format reserved for the names of leased guests: use a different hostname, or omit it")
	}
	if s.DNSServers, err = parseOrderedList("dns_servers", strings.Join(s.DNSServers, " "), parseDNSServer); err != nil {
		return err
	}
	domains, err := parseOrderedList("search_domain", s.SearchDomain, parseDNSName)
	s.SearchDomain = strings.Join(domains, " ")
	return err
}

func parseDNSName(attribute, text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if name != "." {
		name = strings.TrimSuffix(name, ".")
	}
	return name, checkName(attribute, &name, dnsName, "a DNS name of letters, digits, inner hyphens and dots")
}

func parseDNSServer(attribute, text string) (string, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		return "", lease.NewAttributeError(attribute, `must contain IP addresses, as in "192.0.2.53", not %.60q`, text)
	}
	return ip.Unmap().String(), nil
}

// parseOrderedList preserves the order, in which a resolver tries the entries, and removes duplicates.
func parseOrderedList(attribute, list string, parse func(attribute, text string) (string, error)) ([]string, error) {
	var entries []string
	for _, text := range splitList(list) {
		entry, err := parse(attribute, text)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
		if len(entries) > maxDNSEntries {
			return nil, lease.NewAttributeError(attribute, "has more than %d entries", maxDNSEntries)
		}
	}
	return entries, nil
}

func (s *guestSpec) setsDNS() bool { return len(s.DNSServers) > 0 || s.SearchDomain != "" }
