package backendtest

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// ResendRequest sends a system a request that its proxy has recorded, and requires success.
func ResendRequest(sys System, r faultproxy.Request) error {
	request, err := http.NewRequest(r.Method, sys.Proxy().URL()+r.Path+"?"+r.Query.Encode(), bytes.NewReader(r.Body))
	if err != nil {
		return err
	}
	request.Header = r.Header.Clone()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(sys.Proxy().CAPEM()))
	response, err := backend.NewHTTPClient(&tls.Config{RootCAs: roots}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s returned %s: %s", r.Method, r.Path, response.Status, body)
	}
	return err
}

// deliverFirstCopy resends a create and waits for its machine. A backend that creates in a task would
// otherwise accept both copies.
func (tc testCase) deliverFirstCopy(id lease.ID, r faultproxy.Request) error {
	err := ResendRequest(tc.Sys, r)
	if err == nil {
		tc.AwaitMachine(id)
	}
	return err
}

// The client receives only the response to the second copy, which reports an address conflict.
func checkDuplicateCreate(tc testCase) {
	id, firstCopyErr := NewID(), make(chan error, 1)
	tc.AddCreateRule(faultproxy.Rule{Before: func(r faultproxy.Request) { firstCopyErr <- tc.deliverFirstCopy(id, r) }})
	result := tc.MustAcquireRequest(tc.NewRequest(id, nil))
	env.Must(tc, <-firstCopyErr)
	tc.AssertCreateCount(2)
	tc.AssertMachines(result.ID, 1)
}
