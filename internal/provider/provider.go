// Package provider exposes the lease state machine through Terraform's plugin protocol: the schema,
// the guards against Terraform's own lifecycle, and the diagnostics.
package provider

import (
	"context"
	"encoding/json"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/function"
	"github.com/hashicorp/terraform-plugin-framework/list"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/pool"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/project"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// Address is the provider's source address.
const Address = "terraform.local/crabbox/crabbox"

const (
	attrLedger     = "ledger"
	attrSettleTime = "settle_time"
	attrOwner      = "owner"
	attrReaper     = "reaper"
	attrProject    = "project"
)

// A Provider serves one provider configuration for one plan or one apply.
type Provider struct {
	session session.Session
	fixed   fixedlease.RunState
}

var (
	_ provider.ProviderWithFunctions     = (*Provider)(nil)
	_ provider.ProviderWithListResources = (*Provider)(nil)
)

// New returns the provider.
func New(build app.Build) *Provider { return &Provider{session: session.Session{Build: build}} }

// Close waits for the creates that are in flight, and closes the ledger.
func (p *Provider) Close() error { return p.session.Close() }

// Metadata implements [provider.Provider].
func (p *Provider) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName, resp.Version = "crabbox", p.session.Build.Version
}

// Schema implements [provider.Provider].
func (*Provider) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	attributes := map[string]schema.Attribute{
		attrLedger: schema.StringAttribute{
			Optional:  true,
			Sensitive: true,
			MarkdownDescription: "Where leases are recorded: the absolute path of a SQLite file, or a `postgres://` URL. " +
				"Defaults to `CRABBOX_LEDGER`, then `$XDG_STATE_HOME/terraform-provider-crabbox/ledger.db`.",
		},
		attrOwner: schema.StringAttribute{
			Optional: true,
			MarkdownDescription: "The owner of the leases that this configuration creates. Stacks with the same `owner` and workspace may adopt " +
				"and replace each other's leases. Defaults to `CRABBOX_OWNER`, then to the CI repository or `USER@HOST`, with the root module's directory.",
		},
		attrProject: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(lease.ParseProject)},
			MarkdownDescription: "The namespace of names, selectors, pools and limits: up to 63 letters, digits and inner `-` or `_`. " +
				"Defaults to `CRABBOX_PROJECT`, then `default`.",
		},
		attrReaper: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(app.ParseReaperMode)},
			MarkdownDescription: "The process that enforces `ttl` on Docker and Proxmox: `background`, a process that the provider starts, or `external`, " +
				"if you run `reap --every` separately. Defaults to `CRABBOX_REAPER`, then `background`.",
		},
		attrSettleTime: schema.StringAttribute{
			Optional:   true,
			Validators: []validator.String{model.NewParserValidator(app.ParseSettleTime)},
			MarkdownDescription: "How long a create request may still be in flight to a backend, from `1s` to `24h`. A lease " +
				"whose machine was never observed cannot be released earlier. Defaults to `CRABBOX_SETTLE_TIME`, then `2m`.",
		},
	}
	for _, b := range backendschema.All() {
		attributes[b.Driver.Block] = b.Settings
	}
	resp.Schema = schema.Schema{
		MarkdownDescription: "Leases exactly one disposable machine per name or lease ID, on Proxmox, Kubernetes Agent Sandbox, Daytona or Docker.",
		Attributes:          attributes,
	}
}

// Configure implements [provider.Provider]. Every plan and apply starts with it, so it opens nothing.
func (p *Provider) Configure(_ context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	// Under -debug one process serves many runs, and each must start with no run state.
	if p.session.ReportError(&resp.Diagnostics, p.session.Reset()) {
		return
	}
	p.fixed = fixedlease.RunState{}
	if !req.Config.Raw.IsFullyKnown() {
		return
	}
	config := tfvalue.NewObject(req.Config.Raw)
	settings := app.Settings{
		SettleTime: config.Text(attrSettleTime), Owner: config.Text(attrOwner), Reaper: config.Text(attrReaper),
		Project: config.Text(attrProject), Blocks: map[string]json.RawMessage{},
	}
	if config.Has(attrLedger) {
		settings.Ledger = new(config.Text(attrLedger))
	}
	for _, driver := range p.session.Build.Drivers {
		settings.Blocks[driver.Block] = config.JSON(driver.Block)
	}
	var err error
	p.session.App, err = p.session.Build.Open(settings)
	p.session.ReportError(&resp.Diagnostics, err)
}

// Resources implements [provider.Provider].
func (p *Provider) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return namedlease.New(&p.session) },
		func() resource.Resource { return fixedlease.New(&p.session, &p.fixed) },
		func() resource.Resource { return pool.New(&p.session) },
		func() resource.Resource { return project.NewResource(&p.session) },
	}
}

// DataSources implements [provider.Provider].
func (p *Provider) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{
		func() datasource.DataSource { return namedLeaseDataSource{leaseDataSource{&p.session}} },
		func() datasource.DataSource { return fixedLeaseDataSource{leaseDataSource{&p.session}} },
		func() datasource.DataSource { return leasesDataSource{p} },
		func() datasource.DataSource { return project.NewDataSource(&p.session) },
		func() datasource.DataSource { return capabilitiesDataSource{} },
	}
}

// ListResources implements [provider.ProviderWithListResources].
func (p *Provider) ListResources(context.Context) []func() list.ListResource {
	return []func() list.ListResource{
		func() list.ListResource { return leaseList{p, namedlease.TypeName} },
		func() list.ListResource { return leaseList{p, fixedlease.TypeName} },
	}
}

// Functions implements [provider.ProviderWithFunctions].
func (*Provider) Functions(context.Context) []func() function.Function {
	return []func() function.Function{func() function.Function { return leaseIDFunction{} }}
}
