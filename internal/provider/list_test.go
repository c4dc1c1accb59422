package provider

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// newFixtureWithLeases creates two open named leases, an open fixed lease and a released fixed lease.
func newFixtureWithLeases(t *testing.T) *fixture {
	f := newFixture(t)
	f.acquireLeaseWithoutState(lease.Intent{Name: leaseName, Labels: lease.Labels{"team": "web"}}, `{"user": "root"}`)
	f.acquireLeaseWithoutState(lease.Intent{Name: "other"}, `{}`)
	f.acquireLeaseWithoutState(lease.Intent{ID: idA, Labels: lease.Labels{"team": "web"}}, `{}`)
	f.acquireLeaseWithoutState(lease.Intent{ID: idB, Labels: lease.Labels{"team": "web"}}, `{}`)
	_, err := f.openApp().Engine.Release(t.Context(), idB, reconcile.Release{})
	env.Check(t, err)
	return f
}

func TestLeasesDataSource_FiltersLedger(t *testing.T) {
	f := newFixtureWithLeases(t)
	c, requestCount := f.connectClient(values{}), len(f.Sim.Requests())
	schema := c.schemas.DataSourceSchemas[leasesTypeName]
	for _, testCase := range []struct {
		filters  values
		expected []string
	}{
		{values{}, []string{leaseName, "other", idA}},
		{values{"labels": values{"team": "web"}}, []string{leaseName, idA}},
		{values{"name": "acme/*", "backend": " Daytona"}, []string{leaseName}},
		{values{"name": "acme"}, nil},
		{values{"backend": "docker"}, nil},
		{values{"status": "Released"}, []string{idB}},
	} {
		response, err := c.server.ReadDataSource(t.Context(), &tfprotov6.ReadDataSourceRequest{
			TypeName: leasesTypeName, Config: c.encodeValues(schema, testCase.filters),
		})
		if err != nil || len(response.Diagnostics) > 0 {
			t.Fatal(err, response.Diagnostics)
		}
		var actual []string
		state := c.decodeLease(schema, response.State)
		for _, value := range tfvalue.As[[]tftypes.Value](state.Attributes[attrLeases]) {
			if l := model.New(value); l.Has("name") {
				actual = append(actual, l.Text("name"))
			} else {
				actual = append(actual, l.Text("lease_id"))
			}
		}
		if diff := cmp.Diff(testCase.expected, actual); diff != "" || !state.Has(attrLeases) {
			t.Errorf("%v (-expected +actual):\n%s", testCase.filters, diff)
		}
	}
	if requests := f.Sim.Requests()[requestCount:]; len(requests) > 0 {
		t.Errorf("the backend was called: %v", requests)
	}
}

func TestLeasesDataSource_RefusesInvalidFilters(t *testing.T) {
	c := newFixture(t).connectClient(values{})
	for _, filters := range []values{{"name": " "}, {"backend": "dcoker"}, {"status": "conflict"}} {
		response, err := c.server.ValidateDataResourceConfig(t.Context(), &tfprotov6.ValidateDataResourceConfigRequest{
			TypeName: leasesTypeName, Config: c.encodeValues(c.schemas.DataSourceSchemas[leasesTypeName], filters),
		})
		if err != nil || len(response.Diagnostics) != 1 || response.Diagnostics[0].Summary != "invalid_configuration" {
			t.Errorf("filters %v: diagnostics = %v, error = %v; expected invalid_configuration", filters, response.Diagnostics, err)
		}
	}
}

func TestList_ReturnsOpenLeasesOfResourceType(t *testing.T) {
	f := newFixtureWithLeases(t)
	c, writeCount := f.connectClient(values{}), len(f.Sim.ListWriteRequests())
	assertListedLeases := func(request tfprotov6.ListResourceRequest, filters values, expected ...string) {
		t.Helper()
		request.Config = c.encodeValues(c.schemas.ListResourceSchemas[request.TypeName], filters)
		stream, err := c.server.ListResource(t.Context(), &request)
		env.Check(t, err)
		var actual []string
		for result := range stream.Results {
			text := result.DisplayName
			if len(result.Diagnostics) > 0 || result.Identity == nil {
				t.Fatalf("%s: %v", text, result.Diagnostics)
			}
			if !bytes.Contains(result.Identity.IdentityData.MsgPack, []byte(text)) {
				t.Errorf("the identity of %s is %q", text, result.Identity.IdentityData.MsgPack)
			}
			if request.IncludeResource {
				state := c.decodeLease(c.schemas.ResourceSchemas[request.TypeName], result.Resource)
				text += fmt.Sprintf(" %s %s%s", state.JSON("daytona"), state.JSON("ready"), state.JSON("holder"))
			}
			actual = append(actual, text)
		}
		if diff := cmp.Diff(expected, actual); diff != "" {
			t.Errorf("%s, %v (-expected +actual):\n%s", request.TypeName, filters, diff)
		}
	}
	assertListedLeases(tfprotov6.ListResourceRequest{TypeName: fixedlease.TypeName}, values{}, idA)
	assertListedLeases(tfprotov6.ListResourceRequest{TypeName: namedlease.TypeName}, values{}, leaseName, "other")
	assertListedLeases(tfprotov6.ListResourceRequest{TypeName: namedlease.TypeName, Limit: 1}, values{}, leaseName)
	assertListedLeases(tfprotov6.ListResourceRequest{TypeName: namedlease.TypeName}, values{"name": "o*"}, "other")
	assertListedLeases(tfprotov6.ListResourceRequest{TypeName: namedlease.TypeName, IncludeResource: true},
		values{"labels": values{"team": "web"}}, leaseName+` {"user":"root"} true`)
	f.DeleteMachine(t, idA)
	assertListedLeases(tfprotov6.ListResourceRequest{TypeName: fixedlease.TypeName, IncludeResource: true}, values{})
	if writeRequests := f.Sim.ListWriteRequests()[writeCount:]; len(writeRequests) > 0 {
		t.Errorf("write requests = %v, expected none", writeRequests)
	}
}
