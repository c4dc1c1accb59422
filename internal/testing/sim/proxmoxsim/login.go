package proxmoxsim

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"
)

type ticket struct {
	user, csrf string
	expires    time.Time
}

func newUnauthorizedError(text string) error { return newAPIError(http.StatusUnauthorized, text) }

// AddToken adds an API token, named USER@REALM!NAME, with no privileges.
func (s *Server) AddToken(id, secret string) { s.withLock(func() { s.tokens[id] = secret }) }

// RevokeToken deletes an API token. Its ACLs remain, and apply again after AddToken.
func (s *Server) RevokeToken(id string) { s.withLock(func() { delete(s.tokens, id) }) }

// AddUser adds a user, named USER@REALM, with no privileges.
func (s *Server) AddUser(name, password string) { s.withLock(func() { s.passwords[name] = password }) }

// ExpireTickets ends every password session, as the two-hour timeout does.
func (s *Server) ExpireTickets() { s.withLock(func() { clear(s.tickets) }) }

func (s *Server) findValidTicket(text string) (ticket, bool) {
	t := s.tickets[text]
	return t, time.Now().Before(t.expires)
}

func (s *Server) authenticateRequest(c *call) error {
	token, hasToken := strings.CutPrefix(c.header.Get("Authorization"), "PVEAPIToken=")
	cookie, err := (&http.Request{Header: c.header}).Cookie("PVEAuthCookie")
	switch {
	case hasToken:
		if id, secret, _ := strings.Cut(token, "="); secret != "" && s.tokens[id] == secret {
			c.user = id
		}
	case err != nil:
		return newUnauthorizedError("No ticket")
	default:
		t, valid := s.findValidTicket(cookie.Value)
		if !valid {
			break
		}
		if c.record.Write && c.header.Get("CSRFPreventionToken") != t.csrf {
			return newUnauthorizedError("Permission denied - invalid csrf token")
		}
		c.user = t.user
	}
	if c.record.User = c.user; c.user == "" {
		return newUnauthorizedError("Authentication failed!")
	}
	return nil
}

func (s *Server) createTicket(c *call) (any, error) {
	user, password := c.params["username"], c.params["password"]
	if !strings.Contains(user, "@") {
		user += "@" + c.params["realm"]
	}
	previous, valid := s.findValidTicket(password)
	renewal := valid && previous.user == user
	if expected, known := s.passwords[user]; !renewal && (!known || password != expected) {
		return nil, &apiError{status: http.StatusUnauthorized, text: "authentication failure"}
	}
	text, t := "PVE:"+user+":"+rand.Text(), ticket{user: user, csrf: rand.Text(), expires: time.Now().Add(2 * time.Hour)}
	s.tickets[text] = t
	return object{"ticket": text, "CSRFPreventionToken": t.csrf, "username": user}, nil
}
