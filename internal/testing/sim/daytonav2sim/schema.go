package daytonav2sim

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
)

// A schema is Daytona's OpenAPI document.
type schema struct{ *openapi3.T }

// loadSchema returns nil unless CRABBOX_TEST_SCHEMAS is set. Reading the document is slower than most tests.
var loadSchema = sync.OnceValues(func() (*schema, error) {
	directory := os.Getenv("CRABBOX_TEST_SCHEMAS")
	if directory == "" {
		return nil, nil
	}
	document, err := openapi3.NewLoader().LoadFromFile(filepath.Join(directory, "daytona-v2-openapi.json"))
	if err != nil {
		return nil, fmt.Errorf("CRABBOX_TEST_SCHEMAS: %w", err)
	}
	// For OpenAPI 3.1 the library compiles a schema at each use, which is slow. Its older validator also covers this document.
	document.OpenAPI = "3.0.3"
	return &schema{document}, nil
})

// checkExchange validates a request and its response. A nil schema skips validation.
func (sc *schema) checkExchange(request *http.Request, body []byte, status int, header http.Header, responseBody []byte) error {
	if sc == nil {
		return nil
	}
	_, template, _ := strings.Cut(request.Pattern, " ")
	item := sc.Paths.Value(template)
	if item == nil || item.GetOperation(request.Method) == nil {
		return errors.New("unknown operation")
	}
	operation := item.GetOperation(request.Method)
	for name := range request.URL.Query() {
		if operation.Parameters.GetByInAndName(openapi3.ParameterInQuery, name) == nil {
			return fmt.Errorf("unknown query parameter %q", name)
		}
	}
	request.Body = io.NopCloser(bytes.NewReader(body))
	requestInput := &openapi3filter.RequestValidationInput{
		Request:    request,
		PathParams: map[string]string{"id": request.PathValue("id"), "org_id": request.PathValue("org_id"), "sandbox_id": request.PathValue("sandbox_id")},
		Route:      &routers.Route{Spec: sc.T, Path: template, PathItem: item, Method: request.Method, Operation: operation},
		Options:    &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true, IncludeResponseStatus: true},
	}
	responseInput := &openapi3filter.ResponseValidationInput{RequestValidationInput: requestInput, Status: status, Header: header, Options: requestInput.Options}
	return errors.Join(openapi3filter.ValidateRequest(request.Context(), requestInput), openapi3filter.ValidateResponse(request.Context(), responseInput.SetBodyBytes(responseBody)))
}
