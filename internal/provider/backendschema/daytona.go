package backendschema

import (
	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

func newDaytonaSchema() Backend {
	return Backend{
		Driver:      daytona.Driver,
		Description: "Leases a sandbox through Daytona's first API, v0; a new account requires `daytona_v2`. Daytona itself enforces `ttl`, rounded up to whole minutes.",
		Spec: map[string]schema.Attribute{
			"snapshot": schema.StringAttribute{
				Optional: true,
				MarkdownDescription: "Name or ID of an active snapshot, which also sets the sandbox's CPUs, memory and disk. " +
					"Defaults to the server's default snapshot.",
			},
			"target": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Name or ID of a region, such as `us`. Defaults to the organization's default region.",
			},
			"user": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "The user inside the sandbox. Defaults to `daytona`.",
			},
			"env": schema.MapAttribute{
				Optional: true, Sensitive: true, ElementType: types.StringType,
				MarkdownDescription: "Environment variables. The ledger stores only a digest, but Terraform's state contains the values, " +
					"and Daytona exposes them to all members of the organization.",
			},
			"network_block_all": schema.BoolAttribute{
				Optional:            true,
				MarkdownDescription: "Blocks all outbound traffic. Cannot be combined with an allow list. Defaults to `false`.",
			},
			"network_allow_list": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Up to 10 IPv4 addresses or networks, such as `10.0.0.0/8`, to which outbound traffic is limited. " +
					"An empty set is an error: use `network_block_all`.",
			},
			"domain_allow_list": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Up to 100 domains, such as `example.com` or `*.example.com`, to which outbound traffic is limited. " +
					"Requires the hosted service, and cannot be combined with `network_allow_list`. " +
					"An empty set is an error: use `network_block_all`.",
			},
			"auto_stop": schema.StringAttribute{
				Optional: true,
				MarkdownDescription: "Idle time after which Daytona stops the sandbox, in whole minutes, such as `30m`. " +
					"Only a `crabbox_lease` starts it again, at the next apply. Defaults to never.",
			},
			"auto_archive": schema.StringAttribute{
				Optional: true,
				MarkdownDescription: "Time after which Daytona archives a stopped sandbox, in whole minutes. Defaults to `168h`. " +
					"Daytona clamps a larger value to its maximum, which is usually `720h`.",
			},
			"auto_delete": schema.StringAttribute{
				Optional: true,
				MarkdownDescription: "Time after which Daytona deletes a stopped sandbox, in whole minutes, which ends the lease. " +
					"`on_stop` deletes it as it stops; GPU snapshots and some regions require that. Defaults to never.",
			},
		},
		FillPlaceholders: func(spec tfvalue.Object) {
			spec.FillUnknownElement("network_allow_list", "192.0.2.0/24")
			spec.FillUnknownElement("domain_allow_list", "unknown.example")
		},
		LiveOutputs:     []string{"sandbox_state", "auto_destroy_at"},
		DeadlineOutputs: []string{"auto_destroy_at"},
		Settings: providerschema.SingleNestedAttribute{
			Optional:            true,
			MarkdownDescription: "The connection to Daytona. The hosted service requires only an API key.",
			Attributes: map[string]providerschema.Attribute{
				"endpoint": providerschema.StringAttribute{
					Optional: true,
					MarkdownDescription: "URL of the API; `/api` is appended to a URL with no path. " + describeDaytonaVariables("API_URL") +
						" Defaults to `https://app.daytona.io/api`.",
				},
				"api_key": providerschema.StringAttribute{
					Optional: true, Sensitive: true,
					MarkdownDescription: "An API key with `write:sandboxes` and `delete:sandboxes`. " + describeDaytonaVariables("API_KEY"),
				},
				"jwt_token": providerschema.StringAttribute{
					Optional: true, Sensitive: true,
					MarkdownDescription: "A user's JWT, used with `organization_id` instead of an API key. " + describeDaytonaVariables("JWT_TOKEN"),
				},
				"organization_id": providerschema.StringAttribute{
					Optional: true,
					MarkdownDescription: "The organization's UUID. Required with a JWT; an API key of any other organization is refused. " +
						describeDaytonaVariables("ORGANIZATION_ID"),
				},
			},
		},
		Outputs: map[string]Output{
			"region":          {Kind: StringOutput, Description: "Daytona: the ID of the sandbox's region."},
			"sandbox_state":   {Kind: StringOutput, Description: "Daytona: the sandbox's state, such as `started` (v0), `running` (v2) or `stopped`. Null once it is deleted."},
			"auto_destroy_at": {Kind: StringOutput, Description: "Daytona: when the server will delete the sandbox, in RFC 3339. Null if it never will, or is deleted."},
		},
	}
}

func describeDaytonaVariables(name string) string {
	return "Variables: `CRABBOX_DAYTONA_" + name + "`, then `DAYTONA_" + name + "`."
}
