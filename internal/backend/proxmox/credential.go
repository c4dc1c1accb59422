package proxmox

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// A credential is an API token or a user's password.
type credential struct {
	// name is USER@REALM, or USER@REALM!NAME for a token.
	name, secret string
	token        bool
}

// isRoot reports whether the caller passes Proxmox's root-only checks, which no token does.
func (c credential) isRoot() bool { return c.name == "root@pam" }

// A credentialSource contains the credential fields of one source. Sources are never mixed.
type credentialSource struct {
	tokenSource, token string
	loginSource        string
	user, password     string
}

var tokenPattern = regexp.MustCompile(`^(?:PVEAPIToken=)?([^\s\pC]+@[A-Za-z0-9._-]+![A-Za-z0-9._-]+)=([[:graph:]]+)$`)

func (s settings) resolveCredential(env backend.Env) (credential, error) {
	readVariables := func(user, password string, token ...string) credentialSource {
		parts := make([]string, len(token))
		for i, name := range token {
			parts[i] = env.GetFirst(name)
		}
		return credentialSource{
			tokenSource: strings.Join(token, " with "), token: strings.Join(parts, "="),
			loginSource: user + " and " + password, user: env(user), password: env(password),
		}
	}
	for _, source := range []credentialSource{
		{"proxmox.api_token", s.APIToken, "proxmox.username and proxmox.password", s.Username, s.Password},
		// CRABBOX_PROXMOX_USER is the Crabbox CLI's name for the login inside a guest.
		readVariables("CRABBOX_PROXMOX_USERNAME", "CRABBOX_PROXMOX_PASSWORD", "CRABBOX_PROXMOX_TOKEN_ID", "CRABBOX_PROXMOX_TOKEN_SECRET"),
		readVariables("PROXMOX_VE_USERNAME", "PROXMOX_VE_PASSWORD", "PROXMOX_VE_API_TOKEN"),
		readVariables("PM_VE_USERNAME", "PM_VE_PASSWORD", "PM_VE_API_TOKEN"),
		readVariables("PM_USER", "PM_PASS", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"),
	} {
		token, user, password := strings.TrimSpace(source.token), strings.TrimSpace(source.user), strings.TrimRight(source.password, "\r\n")
		switch parts := tokenPattern.FindStringSubmatch(token); {
		case parts != nil:
			return credential{name: parts[1], secret: parts[2], token: true}, nil
		case token != "" && token != "=":
			return credential{}, fmt.Errorf("%s must be a complete token: USER@REALM!NAME=SECRET", source.tokenSource)
		case user == "" && password == "":
			continue
		case user == "" || password == "":
			return credential{}, fmt.Errorf("%s must be set together", source.loginSource)
		case !strings.Contains(user, "@") || strings.Contains(user, "!"):
			return credential{}, fmt.Errorf("%s need a user with a realm, as in root@pam, and not a token", source.loginSource)
		}
		return credential{name: user, secret: password}, nil
	}
	return credential{}, &backend.UnsetError{
		Err:        errors.New("proxmox has no credential"),
		Attributes: "proxmox.api_token", Variables: "CRABBOX_PROXMOX_TOKEN_ID and CRABBOX_PROXMOX_TOKEN_SECRET",
	}
}
