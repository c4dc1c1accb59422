package daytona

import (
	"cmp"
	"encoding/json"
	"regexp"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxBodyBytes is the size of the largest JSON body that Daytona parses.
const maxBodyBytes = 100 << 10

// acceptedDomain is Daytona's rule for a domain, in lower case and excluding length limits.
var acceptedDomain = regexp.MustCompile(`^(\*\.)?([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z]+$`)

// checkCreate refuses an intent that Daytona always refuses, or would not enforce. Limits of the server or the tier are not checked.
func checkCreate(intent lease.Intent) error {
	spec, err := convertSpec(intent.Spec)
	if err != nil {
		return err
	}
	switch hasNetworks, hasDomains := len(spec.NetworkAllowList) > 0, len(spec.DomainAllowList) > 0; {
	case hasNetworks && hasDomains:
		return lease.NewAttributeError("daytona.domain_allow_list", "cannot be combined with network_allow_list: no Daytona server enforces both")
	case spec.EmptyAllowList != "" && !hasNetworks && !hasDomains && !spec.NetworkBlockAll:
		return lease.NewAttributeError("daytona."+spec.EmptyAllowList, "is empty, which Daytona treats as no restriction: "+
			"set network_block_all = true to block all egress, or set the list to null to allow it")
	}
	invalidDomain := common.CheckDomains("daytona.domain_allow_list", spec.DomainAllowList, acceptedDomain, "the last allows two or more letters only")
	if err := cmp.Or(invalidDomain, common.CheckLabels(intent.Labels)); err != nil {
		return err
	}

	// The timestamps are unknown and their placeholders are shorter, so no body within the limit is refused.
	fields := intent.Fields()
	attempt := lease.Lease{
		ID: intent.ID,
		Attempt: lease.Attempt{
			Address: lease.Address(intent.ID.MachineName()), Nonce: lease.NewNonce(), Intent: fields,
			Fingerprint: fields.Fingerprint(), SubmittedAt: time.Unix(0, 0),
		},
		NameBinding: lease.NameBinding{Name: intent.Name},
	}
	body, err := json.Marshal(newCreateBody(spec, intent, attempt.CreateMetadata(intent.Slug)))
	if len(body) <= maxBodyBytes {
		return err
	}
	attribute, includedFields := "daytona.env", "labels"
	if len(intent.WriteOnlyEnv) > 0 {
		attribute, includedFields = "daytona.env_wo", "env and labels"
	}
	return lease.NewAttributeError(attribute, "results in a request of at least %d bytes, %s included; Daytona's limit is %d", len(body), includedFields, maxBodyBytes)
}
