package daytonasim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/sshgateway"
)

// An SSHToken is the user name that grants access to one sandbox through the gateway.
type SSHToken struct {
	Token, SandboxID string
	ExpiresAt        time.Time
	Revoked          bool
}

type sshState struct {
	tokens []SSHToken
	// port is the gateway's TCP port. Until StartGateway is called, tokens specify a port on which nothing listens.
	port int
}

// SSHTokens returns every token that was ever created, oldest first.
func (s *Sim) SSHTokens() []SSHToken {
	defer s.lock()()
	return slices.Clone(s.ssh.tokens)
}

// createSSHAccess revokes the sandbox's earlier tokens.
func (s *Sim) createSSHAccess(c *call, r *row) *Response {
	minutes, err := strconv.Atoi(cmp.Or(c.Query.Get("expiresInMinutes"), "60"))
	if err != nil {
		return newBadRequest("Validation failed (numeric string is expected)")
	}
	s.revokeSSHTokens(r.ID, "")
	now := s.now()
	created := SSHToken{Token: (rand.Text() + rand.Text())[:32], SandboxID: r.ID, ExpiresAt: now.Add(time.Duration(minutes) * time.Minute)}
	s.ssh.tokens = append(s.ssh.tokens, created)
	return newSuccess(object{
		"id": uuid.NewString(), "sandboxId": r.ID, "token": created.Token,
		"expiresAt": formatTimestamp(created.ExpiresAt), "createdAt": formatTimestamp(now), "updatedAt": formatTimestamp(now),
		"sshCommand": fmt.Sprintf("ssh -p %d %s@127.0.0.1", max(1, s.ssh.port), created.Token),
	})
}

func (s *Sim) revokeSSHAccess(c *call, r *row) *Response {
	s.revokeSSHTokens(r.ID, c.Query.Get("token"))
	return newSuccess(s.formatSandbox(&r.Sandbox))
}

// revokeSSHTokens revokes token, or all of the sandbox's tokens if token is empty.
func (s *Sim) revokeSSHTokens(sandboxID, token string) {
	for i, issuedToken := range s.ssh.tokens {
		if issuedToken.SandboxID == sandboxID && (token == "" || issuedToken.Token == token) {
			s.ssh.tokens[i].Revoked = true
		}
	}
}

// StartGateway runs the SSH gateway until the simulator is closed. login connects to the server that
// simulates every sandbox.
func (s *Sim) StartGateway(login func(user string) (*ssh.Client, error)) (*sshgateway.Gateway, error) {
	gateway, err := sshgateway.Start(s.admitSSH, login)
	if err != nil {
		return nil, err
	}
	go func() {
		<-s.closed
		gateway.Close()
	}()
	defer s.lock()()
	s.ssh.port = gateway.Port
	return gateway, nil
}

// admitSSH returns the user of the started sandbox that a valid token is for.
func (s *Sim) admitSSH(token string) (user string, admitted bool) {
	defer s.lock()()
	for _, issuedToken := range s.ssh.tokens {
		if r := s.findRow(issuedToken.SandboxID); issuedToken.Token == token && !issuedToken.Revoked && s.now().Before(issuedToken.ExpiresAt) {
			return r.User, r.ReportedState() == Started
		}
	}
	return "", false
}
