package provider

import (
	"context"
	"runtime"
	"testing"
	"weak"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
)

type loggerKey struct{}

// largeValue represents the loggers that a call's context contains.
type largeValue [1 << 10]byte

func TestServer_ReleasesContextOfFinishedCall(t *testing.T) {
	server := newProtocolServer(New(app.Build{Drivers: registry.Drivers(), Env: func(string) string { return "" }}))
	calls := map[string]func(context.Context) error{
		"function": discardResponse(server.CallFunction, &tfprotov6.CallFunctionRequest{}),
		"validate": discardResponse(server.ValidateResourceConfig, &tfprotov6.ValidateResourceConfigRequest{}),
		"upgrade":  discardResponse(server.UpgradeResourceState, &tfprotov6.UpgradeResourceStateRequest{}),
		"identity": discardResponse(server.UpgradeResourceIdentity, &tfprotov6.UpgradeResourceIdentityRequest{}),
		"read":     discardResponse(server.ReadResource, &tfprotov6.ReadResourceRequest{}),
		"plan":     discardResponse(server.PlanResourceChange, &tfprotov6.PlanResourceChangeRequest{}),
		"apply":    discardResponse(server.ApplyResourceChange, &tfprotov6.ApplyResourceChangeRequest{}),
	}
	for name, call := range calls {
		loggers := new(largeValue)
		weakPointer := weak.Make(loggers)
		if err := call(context.WithValue(context.Background(), loggerKey{}, loggers)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		runtime.GC()
		if weakPointer.Value() != nil {
			t.Errorf("%s: the call's context is still in memory", name)
		}
	}
	runtime.KeepAlive(server)
}

func TestServer_PropagatesValuesAndCancellation(t *testing.T) {
	loggers := new(largeValue)
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), loggerKey{}, loggers))
	hasValue, _ := callWithReleasableContext(ctx, struct{}{}, func(ctx context.Context, _ struct{}) (bool, error) {
		if ctx.Err() != nil {
			t.Error("the context was cancelled before the call")
		}
		cancel()
		<-ctx.Done()
		return ctx.Value(loggerKey{}) == loggers, nil
	})
	if !hasValue {
		t.Error("the call's context has no value for loggerKey")
	}
}

func discardResponse[Request, Response any](call func(context.Context, Request) (Response, error), request Request) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := call(ctx, request)
		return err
	}
}
