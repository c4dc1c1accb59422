package backendschema

import (
	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytonav2"
)

func newDaytonaV2Schema() Backend {
	newString := func(description string) schema.Attribute {
		return schema.StringAttribute{Optional: true, MarkdownDescription: description}
	}
	newInteger := func(description string) schema.Attribute {
		return schema.Int64Attribute{Optional: true, MarkdownDescription: description}
	}
	newSet := func(description string) schema.Attribute {
		return schema.SetAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: description}
	}
	b := newDaytonaSchema() // reuses the v0 outputs and placeholders
	b.Driver = daytonav2.Driver
	b.Description = "Leases a sandbox through Daytona's v2 API, which a new account requires. " +
		"It requires `ttl`, or the project's `default_ttl`, and Daytona deletes the sandbox then."
	b.Spec = map[string]schema.Attribute{
		"image":  newString("Name or ID of an image that is registered in Daytona; a create pulls none. Defaults to the platform's image."),
		"region": newString("ID of a region, such as `us` or `eu-central`. Defaults to the Daytona project's."),
		"user":   newString("The user inside the sandbox. Defaults to the image's."),
		"cpu": schema.Float64Attribute{
			Optional: true, MarkdownDescription: "Guaranteed cores, of two vCPUs each; at least 0.125. Daytona's default is 0.5.",
		},
		"cores_max": schema.Float64Attribute{
			Optional: true, MarkdownDescription: "Limit on cores, a multiple of 0.5. Daytona's default is 16.",
		},
		"memory_mib":     newInteger("Guaranteed memory in MiB, at least 512. Daytona's default is 1024."),
		"memory_max_mib": newInteger("Limit on memory in MiB. Defaults to the plan's maximum."),
		"disk_mib":       newInteger("Guaranteed disk in MiB, at least 10240."),
		"disk_max_mib":   newInteger("Limit on disk in MiB. Daytona's default is 262144."),
		"env": schema.MapAttribute{
			Optional: true, Sensitive: true, ElementType: types.StringType,
			MarkdownDescription: "Environment variables. Daytona reserves the prefixes `DAYTONA_` and `RLP_`. " +
				"The ledger stores only a digest, but Terraform's state contains the values.",
		},
		"network_block_all": schema.BoolAttribute{
			Optional: true, MarkdownDescription: "Blocks all outbound traffic that no allow list permits. Any allow list, even an empty one, implies it.",
		},
		"network_allow_list": newSet("Public IPv4 addresses or networks to which outbound traffic is allowed."),
		"domain_allow_list": newSet("Domains, such as `example.com` or `*.example.com`, to which outbound traffic is allowed. " +
			"Daytona decrypts HTTPS to check them. The two allow lists accept 128 entries in total."),
		"passthrough_domains": newSet("Entries of `domain_allow_list` whose HTTPS Daytona does not decrypt."),
		"persistent": schema.BoolAttribute{
			Optional: true, MarkdownDescription: "Allows the sandbox to stop or pause, and retain its disk. It is still deleted at the deadline. Defaults to `false`.",
		},
		"idle_timeout": newString("Idle time after which Daytona performs the action `on_idle`, in whole minutes, such as `30m`. Defaults to never."),
		"on_idle":      newString("`pause`, `stop` or `delete`. Defaults to `pause` if `persistent` is set; otherwise only `delete` is possible."),
	}
	b.Settings = providerschema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "The connection to Daytona's v2 API.",
		Attributes: map[string]providerschema.Attribute{
			"endpoint": providerschema.StringAttribute{
				Optional: true,
				MarkdownDescription: "URL of the API. Variables: `CRABBOX_DAYTONA_V2_API_URL`, then `DAYTONA_V2_API_URL`. " +
					"Defaults to `https://api.daytona.com`.",
			},
			"api_key": providerschema.StringAttribute{
				Optional: true, Sensitive: true,
				MarkdownDescription: "A project's API key with `read:sandboxes`, `write:sandboxes`, `delete:sandboxes`, `read:limits` and `read:images`. " +
					"Variables: `CRABBOX_DAYTONA_V2_API_KEY`, then `DAYTONA_API_KEY`.",
			},
		},
	}
	return b
}
