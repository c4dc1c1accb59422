package faultproxy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

func (p *Proxy) serve(w http.ResponseWriter, incoming *http.Request) {
	body, err := io.ReadAll(incoming.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	// A ResponseWriter would replace the reason phrase, which contains Proxmox's error message.
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer func() { _ = client.Close() }()

	r := &Request{
		Method: incoming.Method, Path: incoming.URL.Path, Query: incoming.URL.Query(), Header: incoming.Header, Body: body,
		host: incoming.Host, target: incoming.URL.RequestURI(),
	}
	rule := p.recordAndMatch(r)
	if rule.Before != nil {
		rule.Before(p.copyRequest(r))
	}
	switch {
	case rule.Fault == None && rule.Response == nil:
		p.relayResponse(client, r, rule.After)
	case rule.Fault == DropResponse:
		_ = p.forwardAndDiscard(r, rule.After)
	}
	if rule.Response != nil {
		p.runLocked(func() { r.Status = cmp.Or(r.Status, rule.Response.Status) })
		_ = rule.Response.write(client, incoming)
	}
}

// recordAndMatch records r and returns the rule that fires on it, or the zero Rule.
func (p *Proxy) recordAndMatch(r *Request) Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, r)
	for _, active := range p.rules {
		if active.tryFire(r) {
			return active.rule
		}
	}
	return Rule{}
}

// relayResponse streams the upstream's response to the client, which is disconnected if the upstream is unreachable.
func (p *Proxy) relayResponse(client net.Conn, r *Request, after func(Request)) {
	ctx, cancel := context.WithCancel(p.lifetime)
	defer cancel()
	response, err := p.forward(ctx, r)
	if err != nil {
		return
	}
	defer func() { _ = response.Body.Close() }()
	if after != nil {
		after(p.copyRequest(r))
	}
	go func() {
		// An unbounded response ends when the client disconnects.
		_, _ = io.Copy(io.Discard, client)
		cancel()
	}()
	response.Close = true
	_ = response.Write(client)
}

// forwardAndDiscard forwards r, waits for the upstream to finish, and discards the response.
func (p *Proxy) forwardAndDiscard(r *Request, after func(Request)) error {
	response, err := p.forward(p.lifetime, r)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(io.Discard, response.Body)
	if after != nil {
		after(p.copyRequest(r))
	}
	return err
}

func (p *Proxy) forward(ctx context.Context, r *Request) (*http.Response, error) {
	p.mu.Lock()
	baseURL, transport, rewordsErrors := p.baseURL, p.transport, p.rewordsErrors
	r.Forwarded = true
	p.mu.Unlock()

	outgoing, err := http.NewRequestWithContext(ctx, r.Method, baseURL+r.target, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	outgoing.Host, outgoing.Header = r.host, r.Header.Clone()
	response, err := transport.RoundTrip(outgoing)
	if err != nil {
		return nil, err
	}
	if rewordsErrors && response.StatusCode >= http.StatusBadRequest {
		original := response.Body
		defer original.Close()
		if err := rewordResponse(response); err != nil {
			return nil, err
		}
	}
	p.runLocked(func() { r.Status = response.StatusCode })
	response.Body = countedBody{response.Body, p, r}
	return response, nil
}

func (r *Response) write(client io.Writer, request *http.Request) error {
	response := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, Request: request, Close: true,
		StatusCode:    r.Status,
		Status:        fmt.Sprintf("%d %s", r.Status, cmp.Or(r.Reason, http.StatusText(r.Status))),
		Header:        r.Header,
		Body:          io.NopCloser(strings.NewReader(r.Body)),
		ContentLength: int64(len(r.Body)),
	}
	return response.Write(client)
}
