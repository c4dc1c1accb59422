package provider

import (
	"context"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/function"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

type leaseIDFunction struct{}

func (leaseIDFunction) Metadata(_ context.Context, _ function.MetadataRequest, resp *function.MetadataResponse) {
	resp.Name = "lease_id"
}

func (leaseIDFunction) Definition(_ context.Context, _ function.DefinitionRequest, resp *function.DefinitionResponse) {
	resp.Definition = function.Definition{
		Summary: "Derives a lease ID from a name.",
		MarkdownDescription: "Returns `cbx_` and the first 12 hexadecimal digits of the SHA-256 of the name's UTF-8 bytes. Whitespace " +
			"around the name is trimmed, and the name is case-sensitive. A name produces the same ID in every release.\n\n" +
			"An ID has 48 bits, so among *n* names the probability that any two collide is about *n*² / 2⁴⁹: 1 in 5.6 million for " +
			"10,000 names, and 1 in 560 for a million. A collision with an ended lease, or with one that has other settings, is " +
			"refused as `lease_id_conflict`. Only two live leases with the same settings would share a machine.",
		Parameters: []function.Parameter{function.StringParameter{
			Name:                "name",
			MarkdownDescription: "The machine's purpose, unique to the run that requires it, such as `ci/1234/runner`.",
		}},
		Return: function.StringReturn{},
	}
}

func (leaseIDFunction) Run(ctx context.Context, req function.RunRequest, resp *function.RunResponse) {
	var name string
	if resp.Error = req.Arguments.Get(ctx, &name); resp.Error != nil {
		return
	}
	// A name read with file() ends in a newline, which must not change the ID.
	if name = strings.TrimSpace(name); name == "" {
		resp.Error = function.NewArgumentFuncError(0, "the name is blank, so every run would derive the same lease ID")
		return
	}
	resp.Error = resp.Result.Set(ctx, string(lease.DeriveID(name)))
}
