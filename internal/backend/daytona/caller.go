package daytona

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	writeSandboxes  = "write:sandboxes"
	deleteSandboxes = "delete:sandboxes"
	auditPath       = "/audit/organizations/"
)

// A caller describes the credential.
type caller struct {
	organization lease.Scope
	// permissionErr is set if an API key lacks a permission that it needs.
	permissionErr error
	// isLegacyServer means that the response lacks a field which Daytona added after v0.190.
	isLegacyServer bool
	// hasNetworkPolicy means that the organization's tier overrides allow lists. Only a JWT can read it.
	hasNetworkPolicy bool
}

// identifyCaller describes the credential. API keys and JWTs have separate routes.
func (c *connection) identifyCaller(ctx context.Context, age cache.Age) (caller, error) {
	describe := c.describeAPIKey
	if c.isJWT {
		describe = c.describeJWT
	}
	identity, err := c.callers.Get(ctx, struct{}{}, age, func() (caller, error) { return describe(ctx) })
	if err != nil {
		return caller{}, fmt.Errorf("checking the Daytona credential: %w", err)
	}
	return identity, nil
}

// describeAPIKey describes an API key, with its organization even where the server does not report it.
func (c *connection) describeAPIKey(ctx context.Context) (identity caller, err error) {
	if cached := c.legacyKey.Load(); cached != nil {
		identity = *cached
	} else if identity, err = c.readCurrentKey(ctx); err != nil || !identity.isLegacyServer {
		return identity, err
	}
	c.legacyKey.Store(&caller{permissionErr: identity.permissionErr, isLegacyServer: true})
	if identity.organization, err = c.readScopeFromSandbox(ctx); err == nil && identity.organization == "" {
		identity.organization, err = c.confirmScopeByAudit(ctx)
	}
	return identity, err
}

func (c *connection) readCurrentKey(ctx context.Context) (caller, error) {
	var key struct {
		Permissions  []string `json:"permissions"`
		Organization any      `json:"organizationId"`
	}
	if err := c.get(ctx, "/api-keys/current", nil, &key); err != nil {
		return caller{}, err
	}
	if key.Permissions == nil {
		return caller{}, errors.New("the response does not describe an API key")
	}
	id, _ := key.Organization.(string)
	return caller{
		organization:   parseScope(id),
		isLegacyServer: parseScope(id) == "",
		permissionErr:  common.CheckPermissions(key.Permissions, writeSandboxes, deleteSandboxes),
	}, nil
}

func (c *connection) describeJWT(ctx context.Context) (caller, error) {
	var organization struct {
		ID            string          `json:"id"`
		SecretQuota   json.RawMessage `json:"secretQuota"`
		LimitedEgress bool            `json:"sandboxLimitedNetworkEgress"`
	}
	if err := c.get(ctx, "/organizations/"+c.organization, nil, &organization); err != nil {
		return caller{}, err
	}
	identity := caller{organization: parseScope(organization.ID), isLegacyServer: organization.SecretQuota == nil}
	identity.hasNetworkPolicy = organization.LimitedEgress && !identity.isLegacyServer
	if string(identity.organization) != c.organization {
		return caller{}, fmt.Errorf("the response does not describe the organization %s", c.organization)
	}
	return identity, nil
}

// parseScope returns an empty scope unless id is an organization's ID.
func parseScope(id string) lease.Scope {
	if !isUUID(id) {
		return ""
	}
	return lease.Scope(strings.ToLower(id))
}

// Scope implements [engine.Backend].
func (c *connection) Scope(ctx context.Context, _ lease.Location) (lease.Installation, error) {
	identity, err := c.identifyCaller(ctx, cache.Fresh)
	if err := cmp.Or(err, c.checkOrganization(identity)); err != nil {
		return lease.Installation{}, err
	}
	return lease.Installation{Scope: identity.organization}, nil
}

// checkOrganization is needed because Daytona ignores organization_id with an API key.
func (c *connection) checkOrganization(identity caller) error {
	if c.organization != "" && string(identity.organization) != c.organization {
		return fmt.Errorf("the Daytona API key belongs to the organization %s, but organization_id is %s: correct one of them", identity.organization, c.organization)
	}
	return nil
}

// readScopeFromSandbox reads the organization from any sandbox that the key can list. It is empty if there is none.
func (c *connection) readScopeFromSandbox(ctx context.Context) (lease.Scope, error) {
	query := url.Values{"includeErroredDeleted": {"true"}, "limit": {"1"}}
	found, err := c.readPage(ctx, databasePath, query)
	if errors.Is(err, errNoDatabaseList) {
		found, err = c.readPage(ctx, indexPath, query)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("searching for a sandbox that names the organization: %w", err)
	case len(found.Items) == 0:
		return "", nil
	}
	return parseScope(found.Items[0].Organization), nil
}

// confirmScopeByAudit tries the organizations that the key may belong to. The audit route checks the
// organization before the permission, so a key needs no permission for it.
func (c *connection) confirmScopeByAudit(ctx context.Context) (lease.Scope, error) {
	candidates := []string{c.organization}
	for recorded := range c.recordedScopes.Range {
		candidates = append(candidates, fmt.Sprint(recorded))
	}
	candidates = backend.NormalizeSet(slices.DeleteFunc(candidates, func(id string) bool { return !isUUID(id) }))
	if len(candidates) == 0 {
		return "", errors.New("this Daytona server does not report which organization an API key belongs to, and no sandbox identifies it: " +
			"set organization_id (DAYTONA_ORGANIZATION_ID)")
	}
	var lastErr error
	for _, id := range candidates {
		var logs struct {
			Items []struct{} `json:"items"`
		}
		lastErr = c.get(ctx, auditPath+id, url.Values{"limit": {"1"}}, &logs)
		switch message, forbidden := getErrorMessage(lastErr, http.StatusForbidden); {
		case lastErr == nil && logs.Items != nil, forbidden && c.isPermissionError(ctx, id, message):
			return parseScope(id), nil
		case lastErr == nil:
			return "", errors.New("the response is not an organization's audit log")
		case !forbidden:
			return "", fmt.Errorf("confirming the organization %s: %w", id, lastErr)
		}
	}
	return "", fmt.Errorf("the API key is not accepted in the organization %s, so use one of its keys: %w", strings.Join(candidates, " or "), lastErr)
}

// isPermissionError reports whether the audit route's 403 is about the permission, and so confirms the
// organization. An unknown message must differ from the one that two other organizations both receive.
func (c *connection) isPermissionError(ctx context.Context, organization, message string) bool {
	if message == accessDenied || message == invalidContext {
		return message == accessDenied
	}
	getControlMessage := func() string {
		other := uuid.NewString()
		control, _ := getErrorMessage(c.do(ctx, common.Request{Method: http.MethodGet, Path: auditPath + other, Query: url.Values{"limit": {"1"}}}, new(struct{})), http.StatusForbidden)
		return strings.ReplaceAll(control, other, organization)
	}
	control := getControlMessage()
	return control != "" && control != message && control == getControlMessage()
}

// Diagnose implements [backend.Connection].
func (c *connection) Diagnose(ctx context.Context) []backend.Check {
	identity, err := c.identifyCaller(ctx, cache.Fresh)
	if key := c.legacyKey.Load(); key != nil {
		identity, err = *key, nil // the key was accepted, whether or not its organization is known
	}
	checks := []backend.Check{backend.NewCheck("reach", c.Endpoint+" accepts the credential", err)}
	if err != nil {
		return checks
	}

	installation, err := c.Scope(ctx, "")
	organization := backend.NewCheck("scope", "organization "+string(installation.Scope), err)

	permissions := backend.NewCheck("rights", "the API key may create and delete sandboxes", identity.permissionErr)
	if c.isJWT {
		permissions.Detail = "the JWT's user is a member; Daytona does not report whether its role may create and delete sandboxes"
	}

	// Like a proof of absence, this search uses whichever list the server has.
	_, err = c.Find(ctx, engine.Query{ID: lease.NewRandomID()})
	inventory := backend.NewCheck("inventory", "sandboxes can be listed", err)
	return append(checks, organization, permissions, inventory)
}
