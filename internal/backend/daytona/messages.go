package daytona

import (
	"net/http"
	"regexp"
	"strings"
)

// These are the error texts that the client recognises. Each only adds advice, allows a retry or avoids a
// control request, so an unknown text fails no operation that the server accepts. Sources are under
// apps/api/src in github.com/daytonaio/daytona, at v0.190.0.
const (
	// invalidContext is the 403 for a mismatched organization, and also for a transient fault in loading
	// one: common/exceptions/invalid-authentication-context.exception.ts.
	invalidContext = "Invalid authentication context"
	// accessDenied is the 403 for a missing permission, which is checked after the organization:
	// organization/guards/organization-auth-context.guard.ts, common/exceptions/access-denied.exception.ts.
	accessDenied = "Access denied"
	// noRoute starts the NestJS router's 404, as in "Cannot GET /api/x". A body that is too large also receives it.
	noRoute = "Cannot "
	// noRunners is from sandbox/services/runner.service.ts.
	noRunners = "No available runners"
	// concurrentModification is from sandbox/errors/sandbox-conflict.error.ts.
	concurrentModification = "Sandbox was modified by another operation"
	// nameInUse and hasForks are from sandbox/services/sandbox.service.ts.
	nameInUse = "Sandbox with name "
	hasForks  = "Cannot delete sandbox which has active fork children"
	// deletedPrefix is prepended to the name of a sandbox once its deletion is accepted, and "_" and the
	// time are appended: sandbox/entities/sandbox.entity.ts.
	deletedPrefix = "DESTROYED_"
)

// zeroCPUQuota matches both quota errors of organization/services and sandbox/services when the limit is 0.
var zeroCPUQuota = regexp.MustCompile(`(?i)\bv?CPUs?\b.*\b(allowed|limit|quota)\b[^\d.]{0,20}\b0($|[^\d.]|\.($|\D))`)

func (e *apiError) startsWith(text string) bool { return strings.HasPrefix(e.message, text) }

// isRetryable reports whether a create with this error should be retried.
func (e *apiError) isRetryable() bool {
	return e.status == http.StatusTooManyRequests || e.message == invalidContext || e.startsWith(noRunners) || e.startsWith(concurrentModification)
}

// selectAdvice returns "" if Daytona's message is sufficient.
func (e *apiError) selectAdvice() string {
	switch {
	case e.status == http.StatusUnauthorized:
		return "the API key or JWT is invalid, revoked or expired"
	case e.message == invalidContext:
		return "with a JWT, check that its user belongs to organization_id"
	case e.message == accessDenied:
		return "the credential needs " + writeSandboxes + " and " + deleteSandboxes
	case zeroCPUQuota.MatchString(e.message):
		return "an account with a CPU quota of 0 needs Daytona's v2 API, so use daytona_v2 instead of daytona"
	case e.startsWith(nameInUse):
		return "use another lease_id or name, or import that sandbox if it is this lease's"
	case e.startsWith(hasForks):
		return "delete each fork in Daytona: a fork has the lease's labels, but the provider never deletes it"
	case e.startsWith(noRoute+http.MethodPost) && strings.HasSuffix(e.message, indexPath):
		return "Daytona sends this when the request is too large: shorten env"
	}
	return ""
}
