package provider

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
)

// validationSpy replaces the framework's validation, and records whether it was called.
type validationSpy struct {
	frameworkServer
	called bool
}

func (s *validationSpy) ValidateResourceConfig(
	context.Context, *tfprotov6.ValidateResourceConfigRequest,
) (*tfprotov6.ValidateResourceConfigResponse, error) {
	s.called = true
	return &tfprotov6.ValidateResourceConfigResponse{}, nil
}

func TestServer_RejectsOversizedInputBeforeFramework(t *testing.T) {
	t.Parallel()
	framework, _ := providerserver.NewProtocol6(New(app.Build{Drivers: registry.Drivers()}))().(frameworkServer)
	for _, testCase := range []struct {
		config, item     string
		itemCount        int
		invalidAttribute string
	}{
		{`"docker": {"image": "a", "ports": [%s]}`, `{"container": %d}`, 256, ""},
		{`"docker": {"image": "a", "ports": [%s]}`, `{"container": %d}`, 2560, "ports"},
		{`"docker": {"image": ?, "ports": [%s]}`, `{"container": ?, "host": %d}`, 2560, "ports"},
		{`"docker": {"image": "a", "mounts": [%s]}`, `{"target": "/%d"}`, 2560, "mounts"},
		{`"docker": {"image": "a", "network": ?, "network_aliases": [%s]}`, `"a%d"`, 2560, "network_aliases"},
		{`"docker": {"image": "a", "cap_add": [%s]}`, `"a%d"`, 2560, "cap_add"},
		{`"docker": {"image": "a", "env": {%s}}`, `"a%d": ?`, 2560, "env"},
		{`"docker": {"image": "a"}, "labels": {%s}`, `"a%d": "b"`, 2560, "labels"},
		{`"proxmox_vm": {"node": "a", "template_id": 900, "tags": [%s]}`, `"a%d"`, 2560, "tags"},
		{`"daytona": {"domain_allow_list": [%s]}`, `"a%d.example.com"`, 2560, "domain_allow_list"},
	} {
		items := make([]string, testCase.itemCount)
		for i := range items {
			items[i] = fmt.Sprintf(testCase.item, i+1)
		}
		value := parseLeaseValue(t, fmt.Sprintf(testCase.config, strings.Join(items, ",")))
		config, err := tfprotov6.NewDynamicValue(value.Type(), value)
		if err != nil {
			t.Fatal(err)
		}
		spy := &validationSpy{frameworkServer: framework}
		response, err := largeConfigServer{spy}.ValidateResourceConfig(t.Context(),
			&tfprotov6.ValidateResourceConfigRequest{TypeName: fixedlease.TypeName, Config: &config})
		if err != nil || spy.called != (testCase.invalidAttribute == "") {
			t.Errorf("%d in %s: the framework was called: %t, %v", testCase.itemCount, testCase.config, spy.called, err)
		}
		for _, d := range response.Diagnostics {
			if d.Summary != string(diagnostic.CodeInvalid) || !strings.HasSuffix(d.Attribute.String(), `"`+testCase.invalidAttribute+`")`) {
				t.Errorf("%d in %s: actual %+v, expected %s in the error", testCase.itemCount, testCase.config, d, testCase.invalidAttribute)
			}
		}
	}
}
