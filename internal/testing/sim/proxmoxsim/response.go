package proxmoxsim

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// An object is a JSON object in a response.
type object map[string]any

// A page is a response that contains a total with its data.
type page struct {
	rows  []object
	total int
}

// An apiError is a failed request. Any other error from a handler is a 500.
type apiError struct {
	status int
	text   string
	params map[string]string
	noBody bool // the HTTP server responded before any handler ran
}

func (e *apiError) Error() string { return e.text }

func newServerError(format string, args ...any) error {
	return &apiError{status: http.StatusInternalServerError, text: fmt.Sprintf(format, args...)}
}

func newForbiddenError(detail string) error {
	if detail != "" {
		detail = " (" + detail + ")"
	}
	return &apiError{status: http.StatusForbidden, text: "Permission check failed" + detail}
}

func newParamsError(paramErrors map[string]string) error {
	return &apiError{status: http.StatusBadRequest, text: "Parameter verification failed.", params: paramErrors}
}

func newParamError(name, message string) error {
	return newParamsError(map[string]string{name: message})
}

func newNotImplementedError(format string, args ...any) error {
	return &apiError{status: http.StatusNotImplemented, text: fmt.Sprintf(format, args...)}
}

// A response is an HTTP response. The zero value closes the connection without one.
type response struct {
	status int
	reason string
	body   []byte
	// gateway marks a response that a proxy in front of Proxmox wrote.
	gateway bool
}

// ServerHeader is the Server header of every response that Proxmox itself writes.
const ServerHeader = "pve-api-daemon/3.0"

func newGatewayResponse(failure *apiError) response {
	reason := getFirstLine(failure.text)
	page := fmt.Appendf(nil, "<html><body><h1>%d %s</h1></body></html>\n", failure.status, reason)
	return response{status: failure.status, reason: reason, body: page, gateway: true}
}

func (s *Server) encodeResponse(data any, err error) response {
	r, body := response{status: http.StatusOK, reason: "OK"}, object{"data": data}
	if p, paged := data.(page); paged {
		body = object{"data": p.rows, "total": p.total}
	}
	if err != nil {
		failure := &apiError{status: http.StatusInternalServerError, text: err.Error()}
		errors.As(err, &failure)
		r.status, r.reason = failure.status, getFirstLine(failure.text)
		if s.opts.StandardReasons {
			r.reason = http.StatusText(r.status)
		}
		if failure.noBody {
			return r
		}
		body = object{"data": nil}
		switch {
		case s.opts.Dialect == PVE8:
		case r.status == http.StatusNotImplemented:
			body["message"] = failure.text
		default:
			body["message"] = failure.text + "\n"
		}
		if failure.params != nil {
			body["errors"] = failure.params
		}
	}
	if r.body, err = json.Marshal(body); err != nil {
		panic(err)
	}
	return r
}

func getFirstLine(text string) string {
	if i := strings.IndexAny(text, "\r\n"); i >= 0 {
		return text[:i]
	}
	return text
}

// send ignores write errors, which only mean that the client has disconnected.
func (r response) send(w http.ResponseWriter) {
	header := w.Header()
	if r.gateway {
		header.Set("Content-Type", "text/html")
	} else {
		header.Set("Content-Type", "application/json;charset=UTF-8")
		header.Set("Server", ServerHeader)
	}
	if r.status == http.StatusOK {
		_, _ = w.Write(r.body)
		return
	}
	// net/http cannot set a reason phrase. Proxmox closes the connection after an error too.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	if r.status != 0 {
		var lines strings.Builder
		_ = header.Write(&lines)
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nConnection: close\r\n%sContent-Length: %d\r\n\r\n%s",
			r.status, r.reason, &lines, len(r.body), r.body)
	}
	_ = conn.Close()
}
