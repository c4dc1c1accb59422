package daytonav2

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// refusedNetworks are those that no entry of an allow list may overlap.
const refusedNetworks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 " +
	"192.0.0.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3"

// networkRules are a network policy as the API accepts and reports it. The zero value is open egress.
type networkRules struct {
	BlockAll           bool     `json:"block_all"`
	AllowCIDRs         []string `json:"allow_cidrs,omitempty"`
	AllowDomains       []string `json:"allow_domains,omitempty"`
	PassthroughDomains []string `json:"passthrough_domains,omitempty"`
}

// A networkPolicy contains the requested and the enforced rules of a sandbox.
type networkPolicy struct {
	Desired networkRules `json:"desired"`
	Applied networkRules `json:"applied"`
	Status  string       `json:"status"`
	Error   string       `json:"error"`
}

func (s Spec) networkRules() networkRules {
	blockAll := s.NetworkBlockAll || len(s.NetworkAllowList)+len(s.DomainAllowList) > 0
	return networkRules{blockAll, s.NetworkAllowList, s.DomainAllowList, s.PassthroughDomains}
}

// matches compares reported rules, in any order and notation, with those of a spec.
func (r networkRules) matches(requested networkRules) bool {
	networks, err := common.NormaliseNetworks("", r.AllowCIDRs, maxAllowListEntries)
	return err == nil && r.BlockAll == requested.BlockAll && slices.Equal(networks, requested.AllowCIDRs) &&
		slices.Equal(backend.NormalizeSet(r.AllowDomains), requested.AllowDomains) && slices.Equal(backend.NormalizeSet(r.PassthroughDomains), requested.PassthroughDomains)
}

// normaliseNetwork treats an empty allow list as blocking all egress.
func (s *Spec) normaliseNetwork() error {
	restricted := s.NetworkBlockAll || s.NetworkAllowList != nil || s.DomainAllowList != nil
	networks, networksErr := common.NormaliseNetworks("network_allow_list", s.NetworkAllowList, maxAllowListEntries)
	domains, domainsErr := common.NormaliseDomains("domain_allow_list", s.DomainAllowList, maxAllowListEntries)
	passthrough, passthroughErr := common.NormaliseDomains("passthrough_domains", s.PassthroughDomains, maxAllowListEntries)
	if err := cmp.Or(networksErr, domainsErr, passthroughErr); err != nil {
		return err
	}
	// Daytona accepts a network inside another, and then fails to start the sandbox.
	s.NetworkAllowList = slices.DeleteFunc(slices.Clone(networks), func(inner string) bool {
		return slices.ContainsFunc(networks, func(outer string) bool {
			return isOverlapping(inner, outer) && netip.MustParsePrefix(outer).Bits() < netip.MustParsePrefix(inner).Bits()
		})
	})
	s.NetworkBlockAll, s.DomainAllowList, s.PassthroughDomains = restricted && len(networks)+len(domains) == 0, domains, passthrough
	return nil
}

func isOverlapping(a, b string) bool {
	return netip.MustParsePrefix(a).Overlaps(netip.MustParsePrefix(b))
}

func (s Spec) checkNetwork() error {
	if count := len(s.NetworkAllowList) + len(s.DomainAllowList); count > maxAllowListEntries {
		return lease.NewAttributeError("daytona_v2.domain_allow_list", "and network_allow_list have %d entries; Daytona's limit is %d", count, maxAllowListEntries)
	}
	for _, network := range s.NetworkAllowList {
		for refused := range strings.FieldsSeq(refusedNetworks) {
			if isOverlapping(network, refused) {
				return lease.NewAttributeError("daytona_v2.network_allow_list", "has %s, which overlaps %s; Daytona allows only public addresses", network, refused)
			}
		}
	}
	for _, domain := range s.PassthroughDomains {
		if !slices.Contains(s.DomainAllowList, domain) {
			return lease.NewAttributeError("daytona_v2.passthrough_domains", "has %q, which is not in domain_allow_list", domain)
		}
	}
	return common.CheckDomains("daytona_v2.domain_allow_list", s.DomainAllowList, acceptedDomain, "the last starts with a letter")
}
