package daytonav2sim

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/sshgateway"
)

// A Token is a sandbox access token.
type Token struct {
	Value, SandboxID string
	Operations       []string
	// Ports is nil for all preview ports.
	Ports     []int
	ExpiresAt time.Time
}

// Tokens returns every token that was ever created.
func (s *Sim) Tokens() []Token {
	defer s.lock()()
	return slices.Clone(s.tokens)
}

func (s *Sim) createToken(c call) response {
	request := struct {
		Operations []string `json:"operations"`
		Ports      []int    `json:"ports"`
		TTLSeconds int64    `json:"ttl_seconds"`
	}{Operations: []string{"toolbox", "ssh", "sandbox:delete"}, TTLSeconds: 3600}
	if err := c.decodeBody(&request); err != nil {
		return newBadRequest(err)
	}
	if slices.Contains([]Status{Deleted, Failed, Lost}, c.sandbox.Status) {
		return newConflict(c.sandbox)
	}
	token := Token{
		Value: "eyJ" + rand.Text() + "." + strings.Repeat(rand.Text()+"-_", 12) + "." + rand.Text(), SandboxID: c.sandbox.ID, // the form of a JWT
		Operations: request.Operations, Ports: request.Ports, ExpiresAt: s.now().Add(time.Duration(request.TTLSeconds) * time.Second),
	}
	s.tokens = append(s.tokens, token)
	return response{http.StatusCreated, object{
		"access_token": token.Value, "token_type": "Bearer", "expires_at": token.ExpiresAt.UTC(), "operations": token.Operations, "ports": token.Ports,
	}}
}

// StartGateway starts the SSH gateway. login connects to the server that simulates every sandbox.
func (s *Sim) StartGateway(login func(user string) (*ssh.Client, error)) (*sshgateway.Gateway, error) {
	gateway, err := sshgateway.Start(s.admitSSH, login)
	if err != nil {
		return nil, err
	}
	gateway.RelayExitStatus.Store(true)
	gateway.RelayStderr.Store(true)
	defer s.lock()()
	s.gateway = gateway
	return gateway, nil
}

// admitSSH accepts the user name ID#TOKEN, and returns the user of that sandbox if it is running.
func (s *Sim) admitSSH(credential string) (user string, admitted bool) {
	defer s.lock()()
	for _, token := range s.tokens {
		if credential == token.SandboxID+"#"+token.Value && slices.Contains(token.Operations, "ssh") && s.now().Before(token.ExpiresAt) {
			r := s.findRow(token.SandboxID)
			return cmp.Or(r.User, "root"), r.Status == Running
		}
	}
	return "", false
}
