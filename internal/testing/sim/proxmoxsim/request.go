package proxmoxsim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const maxBody, maxUpload = 512 << 10, 16 << 20

// A call is a request in flight, with the state for its checks and handler.
type call struct {
	record      *Request
	header      http.Header
	route       *route            // nil if there is none
	params      map[string]string // from the path, the query and the body
	paramErrors map[string]string // by parameter
	requestErr  error             // an unknown route or an invalid body
	user        string
	kind        Kind
	node        string
	vmid        int
	file        []byte // the content of an uploaded file
}

func (c *call) isFlagSet(name string) bool { return c.params[name] == "1" }

// getInt returns an integer parameter, or fallback if there is none.
func (c *call) getInt(name string, fallback int) int {
	if number, err := strconv.Atoi(c.params[name]); err == nil {
		return number
	}
	return fallback
}

func (c *call) recordTarget(g *guest) {
	c.record.Reached, c.record.foreign = g.Incarnation, g.Foreign
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxUpload))
	if err != nil {
		response{}.send(w)
		return
	}
	c := s.parseRequest(r, body)
	var result response
	s.withLock(func() {
		s.activeCount++
		defer s.decrementActiveCount()
		s.recordRequest(c)
		result = s.deliverRequest(c)
		c.record.Status, c.record.Reason, c.record.ResponseBytes = result.status, result.reason, len(result.body)
	})
	result.send(w)
}

func (s *Server) parseRequest(r *http.Request, body []byte) *call {
	path, inAPI := strings.CutPrefix(r.URL.Path, "/api2/json")
	c := &call{header: r.Header.Clone(), params: map[string]string{}}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/form-data") {
		c.requestErr = c.decodeMultipart(r, body)
	} else {
		c.requestErr = decodeBody(r, body, c.params)
	}
	decodeForm(r.URL.RawQuery, c.params)
	c.record = &Request{
		Method: r.Method, Path: path, Params: maps.Clone(c.params),
		Write: r.Method != http.MethodGet && path != "/access/ticket",
	}
	if inAPI {
		c.route = findRoute(r.Method, path, c.params)
	}
	if c.route == nil {
		c.requestErr = newNotImplementedError("Method '%s %s' not implemented", r.Method, path)
		return c
	}
	c.kind, c.node, c.vmid = c.route.kind, c.params["node"], c.getInt("vmid", 0)
	c.record.Route, c.record.VMID = c.route.name, c.getInt("newid", c.vmid)
	c.paramErrors = c.route.params.Check(c.params, nil)
	if s.schema != nil && !slices.Contains(routesWithoutSchema, c.route.name) {
		paramErrors, known := s.schema.Check(c.route.name, c.params, s.opts.Dialect == PVE8)
		if !known {
			c.requestErr = newNotImplementedError("Method '%s' is not in the API schema", c.route.name)
		}
		maps.Copy(c.paramErrors, paramErrors)
	}
	return c
}

func decodeBody(r *http.Request, body []byte, params map[string]string) error {
	switch {
	case len(r.TransferEncoding) > 0:
		return newNotImplementedError("chunked transfer encoding not supported")
	case len(body) == 0:
		return nil
	case r.Method != http.MethodPost && r.Method != http.MethodPut:
		return newNotImplementedError("Unexpected content for method '%s'", r.Method)
	case len(body) > maxBody:
		return newNotImplementedError("for data too large")
	case !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json"):
		decodeForm(string(body), params)
		return nil
	}
	var values object
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&values); err != nil {
		return newServerError("malformed JSON string: %v", err)
	}
	for name, value := range values {
		switch value := value.(type) {
		case string, json.Number:
			params[name] = fmt.Sprint(value)
		case bool:
			params[name] = strconv.Itoa(boolToInt(value))
		default:
			return newParamError(name, "type check ('string') failed - got no scalar")
		}
	}
	return nil
}

// decodeForm splits on semicolons too, which net/url does not.
func decodeForm(form string, params map[string]string) {
	unescape := func(text string) string {
		if unescaped, err := url.QueryUnescape(text); err == nil {
			return unescaped
		}
		return text
	}
	for pair := range strings.FieldsFuncSeq(form, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		params[unescape(name)] = unescape(value)
	}
}

// applyRequest runs Proxmox's checks in their order, and then the handler.
func (s *Server) applyRequest(c *call) response {
	c.record.Delivered = true
	var data any
	err := s.checkRequest(c)
	if err == nil {
		// Even a write that the handler rejects has reached the guest. A clone only reads its source.
		if g, findErr := s.findGuest(c); findErr == nil && c.record.Write && strings.Contains(c.route.name, "{vmid}") && c.params["newid"] == "" {
			c.recordTarget(g)
		}
		data, err = c.route.handle(s, c)
	}
	result := s.encodeResponse(data, s.rewordError(err))
	if result.status == http.StatusUnauthorized {
		s.sleep(s.opts.AuthDelay, nil)
	}
	return result
}

func (s *Server) checkRequest(c *call) error {
	if c.record.Route != loginRoute {
		if err := s.authenticateRequest(c); err != nil {
			return err
		}
	}
	if c.requestErr != nil {
		return c.requestErr
	}
	if c.route.authorizer != nil {
		if err := c.route.authorizer(s, c); err != nil {
			return err
		}
	}
	if strings.Contains(c.route.name, "{node}") {
		if n := s.nodes[c.node]; n == nil {
			return newServerError("hostname lookup '%s' failed - failed to get address info for: %[1]s: "+
				"Temporary failure in name resolution", c.node)
		} else if n.offline {
			return newAPIError(StatusUnreachable, "")
		}
	}
	if len(c.paramErrors) > 0 {
		return newParamsError(c.paramErrors)
	}
	return nil
}

func boolToInt(set bool) int {
	if set {
		return 1
	}
	return 0
}
