package faultproxy

import (
	"io"
	"net/http"
	"net/url"
)

// A Request is the record of one request that the proxy received.
type Request struct {
	Method string
	Path   string
	Query  url.Values
	Header http.Header
	Body   []byte

	// Forwarded reports whether the request was sent to the upstream.
	Forwarded bool
	// Status is the status code of the upstream's response, or else of Rule.Response, or else 0.
	Status int
	// ResponseBytes counts the bytes of the response body that the upstream has sent so far.
	ResponseBytes int64

	host, target string
}

// Requests returns every request received, in order of arrival.
func (p *Proxy) Requests() []Request { return p.FilterRequests(nil) }

// FilterRequests returns the requests that match selects, in order of arrival.
func (p *Proxy) FilterRequests(match func(Request) bool) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var matches []Request
	for _, r := range p.requests {
		if match == nil || match(*r) {
			matches = append(matches, *r)
		}
	}
	return matches
}

// ClearRequests discards the requests received so far.
func (p *Proxy) ClearRequests() {
	p.runLocked(func() { p.requests = nil })
}

func (p *Proxy) runLocked(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *Proxy) copyRequest(r *Request) Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return *r
}

// countedBody counts bytes as they are read, so the record is complete before the client has them.
type countedBody struct {
	io.ReadCloser
	proxy   *Proxy
	request *Request
}

func (b countedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.proxy.runLocked(func() { b.request.ResponseBytes += int64(n) })
	return n, err
}
