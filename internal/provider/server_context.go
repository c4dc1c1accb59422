package provider

import (
	"context"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
)

// contextReleasingServer releases the values of each call's context when the call ends. The framework
// retains every context until the process ends, with the loggers in it, so memory would grow with
// the number of leases. Only the calls that occur once per lease require this.
type contextReleasingServer struct{ frameworkServer }

// A releasableContext is a context whose values can be released.
type releasableContext struct {
	context.Context // provides only cancellation
	values          atomic.Pointer[context.Context]
}

func (c *releasableContext) Value(key any) any {
	baseValue, values := c.Context.Value(key), c.values.Load()
	if baseValue != nil || values == nil {
		return baseValue
	}
	return (*values).Value(key)
}

func callWithReleasableContext[Request, Response any](
	ctx context.Context, request Request, call func(context.Context, Request) (Response, error),
) (Response, error) {
	base, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	callCtx := &releasableContext{Context: base}
	callCtx.values.Store(&ctx)
	defer callCtx.values.Store(nil)
	return call(callCtx, request)
}

func (s contextReleasingServer) CallFunction(
	ctx context.Context, request *tfprotov6.CallFunctionRequest,
) (*tfprotov6.CallFunctionResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.CallFunction)
}

func (s contextReleasingServer) ValidateResourceConfig(
	ctx context.Context, request *tfprotov6.ValidateResourceConfigRequest,
) (*tfprotov6.ValidateResourceConfigResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.ValidateResourceConfig)
}

func (s contextReleasingServer) UpgradeResourceState(
	ctx context.Context, request *tfprotov6.UpgradeResourceStateRequest,
) (*tfprotov6.UpgradeResourceStateResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.UpgradeResourceState)
}

func (s contextReleasingServer) UpgradeResourceIdentity(
	ctx context.Context, request *tfprotov6.UpgradeResourceIdentityRequest,
) (*tfprotov6.UpgradeResourceIdentityResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.UpgradeResourceIdentity)
}

func (s contextReleasingServer) ReadResource(
	ctx context.Context, request *tfprotov6.ReadResourceRequest,
) (*tfprotov6.ReadResourceResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.ReadResource)
}

func (s contextReleasingServer) PlanResourceChange(
	ctx context.Context, request *tfprotov6.PlanResourceChangeRequest,
) (*tfprotov6.PlanResourceChangeResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.PlanResourceChange)
}

func (s contextReleasingServer) ApplyResourceChange(
	ctx context.Context, request *tfprotov6.ApplyResourceChangeRequest,
) (*tfprotov6.ApplyResourceChangeResponse, error) {
	return callWithReleasableContext(ctx, request, s.frameworkServer.ApplyResourceChange)
}
