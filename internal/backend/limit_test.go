package backend_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// readLimited reads a body as a backend does.
func readLimited(t *testing.T, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	if err != nil {
		return nil, err
	}
	response, err := backend.LimitResponses(backend.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{Body: io.NopCloser(body)}, nil
	})).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func TestLimitResponses_ReadsResponseAtTheLimit(t *testing.T) {
	sent := bytes.Repeat([]byte("a"), backend.MaxResponseBytes)
	if actual, err := readLimited(t, bytes.NewReader(sent)); err != nil || !bytes.Equal(actual, sent) {
		t.Errorf("read %d of %d bytes: %v", len(actual), len(sent), err)
	}
	if _, err := readLimited(t, zeroReader{}); !hasErrorType[*http.MaxBytesError](err) {
		t.Errorf("an unbounded response: error = %v", err)
	}
}

func TestLimitResponses_CountsOnlyArrayElements(t *testing.T) {
	const limit = 200_000
	for name, testCase := range map[string]struct {
		body    string
		refused bool
	}{
		"at the limit":            {body: "[" + strings.Repeat(`{"a":1,"b":2},`, limit-1) + "{}]"},
		"commas in a string":      {body: `["\"[` + strings.Repeat(",", 2*limit) + `"]`},
		"above the limit":         {body: "[" + strings.Repeat("0,", limit) + "0]", refused: true},
		"nested, after an escape": {body: `{"a\\":[` + strings.Repeat("[0,0],", limit/2) + "[]]}", refused: true},
	} {
		if _, err := readLimited(t, strings.NewReader(testCase.body)); (err != nil) != testCase.refused {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

func TestIsFinalResponse_ClassifiesStatus(t *testing.T) {
	for status, expected := range map[int][2]bool{
		200: {}, 307: {}, 400: {true, true}, 408: {}, 429: {true, true}, 499: {}, 500: {false, true}, 502: {}, 596: {},
	} {
		if actual := [2]bool{backend.IsFinalResponse(status, false), backend.IsFinalResponse(status, true)}; actual != expected {
			t.Errorf("%d from a gateway and from the backend: %v, expected %v", status, actual, expected)
		}
	}
}
