package docker

import (
	"net/http"
	"strings"
)

// This file contains every error text that the backend recognizes. Each only avoids a request or improves
// a message: with an unknown text, the result is the same.

// isNoSuchContainer reports whether the engine itself reported that exact container as missing.
// Source: moby/moby, daemon/errors.go, containerNotFound.
func isNoSuchContainer(err error, ref string) bool {
	status, message := getEngineError(err)
	return status == http.StatusNotFound && message == "No such container: "+ref
}

// isDeniedByPlugin recognizes an authorization plugin's denial, which has no Api-Version header.
// Source: moby/moby, pkg/authorization/authz.go, newAuthorizationError.
func isDeniedByPlugin(message string) bool {
	return strings.HasPrefix(message, "authorization denied by plugin")
}

// isLoginDenied recognizes an ssh command whose next attempt would fail too.
// Source: openssh/openssh-portable, sshconnect2.c, userauth and verify_host_key_callback.
func isLoginDenied(err error) bool {
	return strings.Contains(err.Error(), "Permission denied (") || strings.Contains(err.Error(), "Host key verification failed")
}
