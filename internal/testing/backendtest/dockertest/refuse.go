package dockertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// RefuseNextCreate implements [backendtest.System]. The create reaches the real engine with a
// security option that does not exist, and the client receives the engine's own response.
func (s *System) RefuseNextCreate(tb testing.TB) (message string) {
	tb.Helper()
	message = rand.Text()
	relayed := new(faultproxy.Response)
	s.proxy.AddRule(faultproxy.Rule{Match: s.IsCreate, Response: relayed, Before: func(r faultproxy.Request) {
		const key = `"SecurityOpt":`
		r.Body = bytes.Replace(r.Body, []byte(key+"null"), fmt.Appendf(nil, "%s[%q]", key, message), 1)
		if err := s.relayRequest(r, relayed); err != nil {
			tb.Error(err)
		}
	}})
	return message
}

// relayRequest sends r to the engine, and copies its response to relayed.
func (a Admin) relayRequest(r faultproxy.Request, relayed *faultproxy.Response) error {
	url := "http://localhost" + r.Path + "?" + r.Query.Encode()
	request, err := http.NewRequestWithContext(context.Background(), r.Method, url, bytes.NewReader(r.Body))
	if err != nil {
		return err
	}
	request.Header = r.Header.Clone()
	response, err := a.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	*relayed = faultproxy.Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}
	return err
}
