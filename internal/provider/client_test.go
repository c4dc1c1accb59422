package provider

import (
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// values are the attributes of a configuration.
type values = map[string]any

// A client sends protocol requests to a configured provider, without the overhead of a CLI.
type client struct {
	t       *testing.T
	server  frameworkServer
	schemas *tfprotov6.GetProviderSchemaResponse
}

func (f *fixture) connectClient(settings values) client {
	c := client{t: f.t}
	c.server, _ = f.server().(frameworkServer)
	var err error
	c.schemas, err = c.server.GetProviderSchema(f.t.Context(), &tfprotov6.GetProviderSchemaRequest{})
	env.Check(f.t, err)
	_, err = c.server.ConfigureProvider(f.t.Context(), &tfprotov6.ConfigureProviderRequest{Config: c.encodeValues(c.schemas.Provider, settings)})
	env.Check(f.t, err)
	return c
}

func (c client) encodeValues(schema *tfprotov6.Schema, attributes values) *tfprotov6.DynamicValue {
	value, err := tfprotov6.NewDynamicValue(schema.ValueType(), buildValue(schema.ValueType(), attributes))
	env.Check(c.t, err)
	return &value
}

func (c client) decodeLease(schema *tfprotov6.Schema, encoded *tfprotov6.DynamicValue) *model.Lease {
	value, err := encoded.Unmarshal(schema.ValueType())
	env.Check(c.t, err)
	return model.New(value)
}
