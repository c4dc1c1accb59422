package daytonasim

import (
	"cmp"
	"net/netip"
	"regexp"
	"strings"
)

const (
	maxAllowListEntries = 10
	maxHostedDomains    = 100
)

var domainPattern = regexp.MustCompile(`^(\*\.)?([a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?\.)+[a-zA-Z]{2,}$`)

func (s *Sim) checkAllowLists(sandbox *Sandbox) *Response {
	isHosted, hasNetworks, hasDomains := s.opts.Profile == Hosted, sandbox.NetworkAllowList != "", sandbox.DomainAllowList != ""
	switch {
	case isHosted && hasNetworks && hasDomains:
		// The hosted service's message for this rejection is not known.
		return newBadRequest("networkAllowList and domainAllowList cannot be used together")
	case isHosted && s.opts.LowTier && (hasNetworks || hasDomains):
		return newBadRequest("Network access is restricted and cannot be overridden at the sandbox level.")
	}
	maxDomains := maxAllowListEntries
	if isHosted {
		maxDomains = maxHostedDomains
	}
	return cmp.Or(
		checkAllowList(sandbox.NetworkAllowList, checkNetwork, maxAllowListEntries, "Network allow list cannot contain more than %d networks"),
		checkAllowList(sandbox.DomainAllowList, checkDomain, maxDomains, "Domain allow list cannot contain more than %d domains"),
	)
}

// checkAllowList skips empty entries, but counts them.
func checkAllowList(list string, check func(string) *Response, limit int, limitMessage string) *Response {
	entries := strings.Split(list, ",")
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if errorResponse := check(entry); entry != "" && errorResponse != nil {
			return errorResponse
		}
	}
	if len(entries) > limit {
		return newBadRequest(limitMessage, limit)
	}
	return nil
}

func checkNetwork(network string) *Response {
	host, length, _ := strings.Cut(network, "/")
	if address, err := netip.ParseAddr(host); err != nil || !address.Is4() {
		return newBadRequest("Invalid IP address: %q in network %q. Must be a valid IPv4 address", host, network)
	}
	if length == "" {
		return newBadRequest("Invalid network format: %q. Missing CIDR prefix length (e.g., /24)", network)
	}
	if _, err := netip.ParsePrefix(network); err != nil {
		return newBadRequest("Invalid CIDR prefix length: %s. Prefix must be between 0 and 32", network)
	}
	return nil
}

func checkDomain(domain string) *Response {
	if !domainPattern.MatchString(domain) {
		return newBadRequest("Invalid domain: %q. Must be a valid domain name", domain)
	}
	return nil
}
