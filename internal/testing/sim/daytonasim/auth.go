package daytonasim

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// A Permission is an operation that an API key may perform.
type Permission string

// The permissions that routes require.
const (
	WriteSandboxes  Permission = "write:sandboxes"
	DeleteSandboxes Permission = "delete:sandboxes"
	ReadAuditLogs   Permission = "read:audit_logs"
)

// A Key is an API key.
type Key struct {
	// Organization defaults to Sim.Organization.
	Organization string
	// Permissions default, when nil, to both WriteSandboxes and DeleteSandboxes.
	Permissions []Permission
}

// NewOrganization returns the ID of another, empty organization, for use with
// AddKey, MoveKey, AddJWT and AddSandbox.
func NewOrganization() string { return uuid.NewString() }

// Organization returns the ID of the organization that New creates.
func (s *Sim) Organization() string { return s.organization }

// APIKey returns the key that Env returns.
func (s *Sim) APIKey() string {
	defer s.lock()()
	return s.key
}

// AddKey issues an API key and returns its token.
func (s *Sim) AddKey(k Key) string {
	defer s.lock()()
	k.Organization = cmp.Or(k.Organization, s.organization)
	if k.Permissions == nil {
		k.Permissions = []Permission{WriteSandboxes, DeleteSandboxes}
	}
	return s.issueToken(&k)
}

// RotateKey revokes the key that Env returns, and returns a new one with the same permissions.
func (s *Sim) RotateKey() string {
	defer s.lock()()
	k := s.keys[s.key]
	delete(s.keys, s.key)
	s.key = s.issueToken(k)
	return s.key
}

// MoveKey assigns the key that Env returns to another organization.
func (s *Sim) MoveKey(organization string) {
	defer s.lock()()
	s.keys[s.key].Organization = organization
}

// AddJWT returns the token of a user with every permission in the organizations.
func (s *Sim) AddJWT(organizations ...string) string {
	defer s.lock()()
	token := "eyJhbGciOiJSUzI1NiJ9." + rand.Text() + "." + rand.Text()
	s.jwts[token] = organizations
	return token
}

func (s *Sim) issueToken(k *Key) string {
	token := "dtn_" + rand.Text()
	s.keys[token] = k
	return token
}

// authorizeRequest sets the caller's organization, or returns the error response.
func (s *Sim) authorizeRequest(c *call, permission Permission) *Response {
	token, isBearer := strings.CutPrefix(c.Header.Get("Authorization"), "Bearer ")
	key := s.keys[token]
	memberOf, isJWT := s.jwts[token]
	switch {
	case isBearer && key != nil && !c.JWTOnly:
		if permission != "" && !slices.Contains(key.Permissions, permission) {
			return newAccessDeniedError()
		}
		c.key, c.organization = key, key.Organization
	case isBearer && isJWT && c.Path != currentKeyPath:
		header := c.Header.Values("X-Daytona-Organization-ID")
		if len(header) != 1 || !slices.Contains(memberOf, header[0]) {
			return newInvalidContextError()
		}
		c.memberOf, c.organization = memberOf, header[0]
	default:
		return NewErrorResponse(http.StatusUnauthorized, "Invalid credentials")
	}
	return nil
}

func newAccessDeniedError() *Response { return NewErrorResponse(http.StatusForbidden, "Access denied") }

func newInvalidContextError() *Response {
	return NewErrorResponse(http.StatusForbidden, "Invalid authentication context")
}

// isJWTOnly reports whether a path rejects API keys.
func isJWTOnly(path string) bool {
	return strings.HasPrefix(path, "/organizations") || strings.HasPrefix(path, "/api-keys") && path != currentKeyPath
}

func (s *Sim) getCurrentKey(c *call) *Response {
	body := object{
		"name": "simulator", "value": "dtn********", "userId": "user", "permissions": c.key.Permissions,
		"createdAt": accountCreatedAt, "lastUsedAt": nil, "expiresAt": nil,
	}
	valuesByFormat := map[FieldFormat]any{FormatString: c.organization, FormatNull: nil, FormatBlank: " ", FormatNumber: 42}
	if id, present := valuesByFormat[s.opts.KeyOrganization]; present && s.opts.Profile == Hosted {
		body["organizationId"] = id
	}
	return newSuccess(body)
}

// listAuditLogs checks the organization before the permission, so the error identifies a key's organization.
func (s *Sim) listAuditLogs(c *call) *Response {
	id := c.params["organizationId"]
	switch {
	case id != c.organization && !slices.Contains(c.memberOf, id):
		return newInvalidContextError()
	case c.key != nil && !slices.Contains(c.key.Permissions, ReadAuditLogs):
		return newAccessDeniedError()
	}
	return newSuccess(object{"items": []object{}, "total": 0, "page": 1, "totalPages": 0})
}

func (s *Sim) getOrganization(c *call) *Response {
	id := c.params["organizationId"]
	if !slices.Contains(c.memberOf, id) {
		return newInvalidContextError()
	}
	body := object{
		"id": id, "name": "Simulated", "createdBy": "user", "personal": false,
		"createdAt": accountCreatedAt, "updatedAt": accountCreatedAt, "defaultRegionId": RegionID,
		"suspended": s.opts.Suspended, "suspendedAt": nil, "suspensionReason": nil, "suspendedUntil": nil,
		"suspensionCleanupGracePeriodHours": 24, "snapshotDeactivationTimeoutMinutes": 20160,
		"maxCpuPerSandbox": s.opts.SandboxLimit.CPU, "maxMemoryPerSandbox": s.opts.SandboxLimit.Memory,
		"maxDiskPerSandbox": s.opts.SandboxLimit.Disk, "sandboxLimitedNetworkEgress": s.opts.LowTier,
		"experimentalConfig": object{}, "otelConfig": nil,
	}
	for _, bucket := range []string{"authenticated", "sandboxCreate", "sandboxLifecycle"} {
		body[bucket+"RateLimit"], body[bucket+"RateLimitTtlSeconds"] = nil, nil
	}
	if s.opts.Profile == Hosted {
		body["secretQuota"], body["maxSecretsPerSandbox"] = 100, 10
		body["previewWarningEnabled"], body["ssoEnabled"] = true, false
	}
	return newSuccess(body)
}
