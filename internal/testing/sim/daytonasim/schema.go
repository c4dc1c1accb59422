package daytonasim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
)

// A schema is Daytona's OpenAPI document.
type schema struct {
	doc       *openapi3.T
	templates []string // literal paths before those with parameters
}

// schemas caches each directory's document, because reading it is slower than most tests.
var schemas sync.Map

func loadSchema(dir string) (*schema, error) {
	read, _ := schemas.LoadOrStore(dir, sync.OnceValues(func() (*schema, error) { return readSchema(dir) }))
	return read.(func() (*schema, error))() //nolint:forcetypeassert // stored on the line above
}

func readSchema(dir string) (*schema, error) {
	doc, err := openapi3.NewLoader().LoadFromFile(filepath.Join(dir, "daytona-openapi.json"))
	if err != nil {
		return nil, fmt.Errorf("load Daytona's OpenAPI document: %w", err)
	}
	if err := doc.Validate(context.Background()); err != nil {
		return nil, fmt.Errorf("validate Daytona's OpenAPI document: %w", err)
	}
	return &schema{doc, doc.Paths.InMatchingOrder()}, nil
}

// checkRequest records a request's violations, and returns the check for its response.
func (s *Sim) checkRequest(r *http.Request, c *call) (checkResponse func(*Response)) {
	skip := func(*Response) {}
	// The audit route need not be in the excerpt of the OpenAPI document that is used for validation.
	if s.schema == nil || !c.isAPIPath() || strings.HasPrefix(c.Path, auditPath) {
		return skip
	}
	recordViolation := func(direction string, err error) {
		if err != nil {
			defer s.lock()()
			s.violations = append(s.violations, fmt.Sprintf("%s %s: %s: %v", c.Method, c.Path, direction, err))
		}
	}
	requestInput := s.schema.findOperation(r, c)
	if requestInput == nil {
		recordViolation("request", errors.New("unknown operation"))
		return skip
	}
	recordViolation("request", errors.Join(openapi3filter.ValidateRequest(r.Context(), requestInput), checkUnknownInputs(requestInput.Route.Operation, c)))
	return func(response *Response) {
		unlock := s.lock()
		opts := s.opts
		unlock()
		isIntentionallyInvalid := c.Path == currentKeyPath && opts.KeyOrganization != FormatString
		if opts.Profile == Hosted && response.connection == intact && !isIntentionallyInvalid {
			responseInput := &openapi3filter.ResponseValidationInput{RequestValidationInput: requestInput, Status: response.status, Header: response.header, Options: requestInput.Options}
			recordViolation("response", openapi3filter.ValidateResponse(r.Context(), responseInput.SetBodyBytes(response.body)))
		}
	}
}

func (sc *schema) findOperation(r *http.Request, c *call) *openapi3filter.RequestValidationInput {
	for _, template := range sc.templates {
		item := sc.doc.Paths.Value(template)
		params, matched := c.matchPath(template)
		op := item.Operations()[c.Method]
		if !matched || op == nil {
			continue
		}
		r = r.Clone(r.Context())
		r.Body = io.NopCloser(strings.NewReader(c.Body))
		return &openapi3filter.RequestValidationInput{
			Request: r, PathParams: params,
			Route:   &routers.Route{Spec: sc.doc, Path: template, PathItem: item, Method: c.Method, Operation: op},
			Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true},
		}
	}
	return nil
}

// checkUnknownInputs reports the inputs that the document permits and Daytona would silently ignore.
func checkUnknownInputs(op *openapi3.Operation, c *call) error {
	var errs []error
	for name := range c.Query {
		if op.Parameters.GetByInAndName(openapi3.ParameterInQuery, name) == nil {
			errs = append(errs, fmt.Errorf("unknown query parameter %q", name))
		}
	}
	var body any
	switch {
	case c.Body == "":
	case op.RequestBody == nil:
		errs = append(errs, errors.New("the operation accepts no body"))
	case json.Unmarshal([]byte(c.Body), &body) == nil:
		errs = append(errs, checkUnknownFields(op.RequestBody.Value.Content.Get("application/json").Schema.Value, body))
	}
	return errors.Join(errs...)
}

func checkUnknownFields(sc *openapi3.Schema, value any) error {
	var errs []error
	for _, part := range sc.AllOf {
		errs = append(errs, checkUnknownFields(part.Value, value))
	}
	if items, isList := value.([]any); isList && sc.Items != nil {
		for _, item := range items {
			errs = append(errs, checkUnknownFields(sc.Items.Value, item))
		}
	}
	if fields, isObject := value.(object); isObject && len(sc.Properties) > 0 {
		for name, field := range fields {
			if property := sc.Properties[name]; property != nil {
				errs = append(errs, checkUnknownFields(property.Value, field))
			} else {
				errs = append(errs, fmt.Errorf("unknown body field %q", name))
			}
		}
	}
	return errors.Join(errs...)
}
