package provider

import (
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
)

// frameworkServer is every interface that the framework's server implements. The plugin library detects the optional
// ones by type assertion, so a wrapper that embedded only [tfprotov6.ProviderServer] would hide them.
type frameworkServer interface {
	tfprotov6.ProviderServer
	tfprotov6.ListResourceServer
	tfprotov6.ActionServer
	tfprotov6.StateStoreServer
}

// newProtocolServer returns the protocol 6 server for p.
func newProtocolServer(p *Provider) tfprotov6.ProviderServer {
	server := providerserver.NewProtocol6(p)().(frameworkServer) //nolint:forcetypeassert // tested
	server = newDirectServer(server, p)
	server = largeConfigServer{server}
	server = contextReleasingServer{server}
	return &keyCheckingServer{frameworkServer: server, build: p.session.Build}
}
