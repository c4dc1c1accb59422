package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/project"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

// largeConfigBytes is more than the encoded size of a typical configuration, and less than that of a set
// that is slow to validate.
const largeConfigBytes = 4 << 10

// largeConfigServer validates a large configuration before the framework does. The framework compares
// each element of a set with every other, so it would run for minutes before it checks a set's limit.
type largeConfigServer struct{ frameworkServer }

func (s largeConfigServer) ValidateResourceConfig(
	ctx context.Context, request *tfprotov6.ValidateResourceConfigRequest,
) (*tfprotov6.ValidateResourceConfigResponse, error) {
	if err := s.validateLargeConfig(ctx, request); err != nil {
		return &tfprotov6.ValidateResourceConfigResponse{Diagnostics: toConfigDiagnostics(err)}, nil
	}
	return s.frameworkServer.ValidateResourceConfig(ctx, request)
}

// validateLargeConfig delegates a request that it cannot decode to the framework.
func (s largeConfigServer) validateLargeConfig(ctx context.Context, request *tfprotov6.ValidateResourceConfigRequest) error {
	if request.TypeName == project.TypeName || request.Config == nil || len(request.Config.MsgPack) < largeConfigBytes {
		return nil
	}
	schemas, err := s.GetProviderSchema(ctx, &tfprotov6.GetProviderSchemaRequest{})
	if err == nil {
		if config, err := request.Config.Unmarshal(schemas.ResourceSchemas[request.TypeName].ValueType()); err == nil {
			return model.New(config).ValidateKnownValues()
		}
	}
	return nil
}

func toConfigDiagnostics(err error) []*tfprotov6.Diagnostic {
	var diags diag.Diagnostics
	new(session.Session).ReportError(&diags, err)
	return toProtocolDiagnostics(diags)
}
