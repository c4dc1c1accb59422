package provider

import (
	"context"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/unknownkey"
)

// keyCheckingServer adds the unknown_key reports to one response in each run.
//
// A command restarts the provider to validate, to plan and to apply. Only validation runs
// exactly once, and only there is a block validated by a provider that is not configured. An error
// there stops the command before it plans. Each provider alias has a process of its own, and the
// CLI deduplicates their identical warnings.
type keyCheckingServer struct {
	frameworkServer
	build      app.Build
	configured atomic.Bool

	mu sync.Mutex
	// schemas is nil until the scan. unreported contains its findings until a response has reported them.
	schemas    *tfprotov6.GetProviderSchemaResponse
	unreported unknownkey.Result
	parent     app.ParentCommand
}

func (s *keyCheckingServer) ConfigureProvider(
	ctx context.Context, request *tfprotov6.ConfigureProviderRequest,
) (*tfprotov6.ConfigureProviderResponse, error) {
	s.configured.Store(true)
	return s.frameworkServer.ConfigureProvider(ctx, request)
}

func (s *keyCheckingServer) ValidateResourceConfig(
	ctx context.Context, request *tfprotov6.ValidateResourceConfigRequest,
) (*tfprotov6.ValidateResourceConfigResponse, error) {
	response, err := s.frameworkServer.ValidateResourceConfig(ctx, request)
	if err == nil && !s.configured.Load() {
		response.Diagnostics = append(response.Diagnostics, s.reportFindings(ctx, func() []unknownkey.Finding {
			return append(s.consumeFindings(), s.consumeTestFindings(request)...)
		})...)
	}
	return response, err
}

func (s *keyCheckingServer) ValidateDataResourceConfig(
	ctx context.Context, request *tfprotov6.ValidateDataResourceConfigRequest,
) (*tfprotov6.ValidateDataResourceConfigResponse, error) {
	response, err := s.frameworkServer.ValidateDataResourceConfig(ctx, request)
	if err == nil && !s.configured.Load() {
		response.Diagnostics = append(response.Diagnostics, s.reportFindings(ctx, s.consumeFindings)...)
	}
	return response, err
}

// reportFindings scans on its first call, and converts the findings that consume returns. They are errors, except in a
// destroy, which creates nothing and must remain possible.
func (s *keyCheckingServer) reportFindings(ctx context.Context, consume func() []unknownkey.Finding) (diags []*tfprotov6.Diagnostic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.schemas == nil {
		schemas, err := callWithReleasableContext(ctx, &tfprotov6.GetProviderSchemaRequest{}, s.GetProviderSchema)
		if err != nil {
			return nil
		}
		s.schemas, s.parent = schemas, s.build.ReadParentCommand()
		// The CLI starts a provider in the root module, also under -chdir.
		config := unknownkey.Config{Dir: ".", DataDir: os.Getenv("TF_DATA_DIR"), OpenTofu: !s.parent.IsTerraform}
		s.unreported = unknownkey.Scan(config, buildKeySchema(schemas))
	}
	severity := tfprotov6.DiagnosticSeverityError
	if s.parent.IsDestroy {
		severity = tfprotov6.DiagnosticSeverityWarning
	}
	for _, finding := range consume() {
		text := finding.Warning()
		diags = append(diags, &tfprotov6.Diagnostic{Severity: severity, Summary: text.Summary, Detail: text.Detail})
	}
	return diags
}

func (s *keyCheckingServer) consumeFindings() (findings []unknownkey.Finding) {
	findings, s.unreported.Findings = s.unreported.Findings, nil
	return findings
}

// consumeTestFindings returns the findings of the test modules that may declare the validated resource.
func (s *keyCheckingServer) consumeTestFindings(request *tfprotov6.ValidateResourceConfigRequest) (findings []unknownkey.Finding) {
	schema := s.schemas.ResourceSchemas[request.TypeName]
	if !s.parent.IsTest || len(s.unreported.TestModules) == 0 || schema == nil || request.Config == nil {
		return nil
	}
	config, _ := request.Config.Unmarshal(schema.ValueType()) // the framework has reported any error
	s.unreported.TestModules = slices.DeleteFunc(s.unreported.TestModules, func(module unknownkey.TestModule) bool {
		matches := module.MayDeclareResource(request.TypeName, config)
		if matches {
			findings = append(findings, module.Findings...)
		}
		return matches
	})
	return findings
}

func buildKeySchema(schemas *tfprotov6.GetProviderSchemaResponse) unknownkey.Schema {
	schema := unknownkey.Schema{Name: path.Base(Address), Provider: buildShape(schemas.Provider.ValueType()), Resources: map[string]*unknownkey.Shape{}}
	for name, resource := range schemas.ResourceSchemas {
		schema.Resources[name] = buildShape(resource.ValueType())
	}
	return schema
}

// buildShape returns nil for a type with no object in it.
func buildShape(valueType tftypes.Type) *unknownkey.Shape {
	var elementShape *unknownkey.Shape
	switch t := valueType.(type) {
	case tftypes.Object:
		keys := map[string]*unknownkey.Shape{}
		for name, attribute := range t.AttributeTypes {
			keys[name] = buildShape(attribute)
		}
		return &unknownkey.Shape{Keys: keys}
	case tftypes.List:
		elementShape = buildShape(t.ElementType)
	case tftypes.Set:
		elementShape = buildShape(t.ElementType)
	case tftypes.Map:
		elementShape = buildShape(t.ElementType)
	}
	if elementShape == nil {
		return nil
	}
	return &unknownkey.Shape{Each: elementShape}
}
