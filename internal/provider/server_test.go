package provider

import (
	"reflect"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
)

func TestServer_ExposesOptionalInterfaces(t *testing.T) {
	p := New(app.Build{Drivers: registry.Drivers()})
	unwrapped, wrapped := reflect.TypeOf(providerserver.NewProtocol6(p)()), reflect.TypeOf(newProtocolServer(p))
	for _, optional := range []reflect.Type{
		reflect.TypeFor[tfprotov6.ListResourceServer](),
		reflect.TypeFor[tfprotov6.ActionServer](),
		reflect.TypeFor[tfprotov6.StateStoreServer](),
	} {
		if !unwrapped.Implements(optional) || !wrapped.Implements(optional) {
			t.Errorf("%s: implemented by the framework server: %t, by the wrapped server: %t",
				optional, unwrapped.Implements(optional), wrapped.Implements(optional))
		}
	}
}
