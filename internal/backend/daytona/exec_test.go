package daytona

import (
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

func TestParseGateway_ParsesSSHCommand(t *testing.T) {
	for command, port := range map[string]uint16{
		"ssh TOKEN@gateway.invalid": 22, "ssh -p 2222 TOKEN@gateway.invalid\n": 2222,
		// The remaining commands are invalid.
		"ssh other@gateway.invalid": 0, "ssh -p 70000 TOKEN@gateway.invalid": 0,
		"ssh -oProxyCommand=false TOKEN@gateway.invalid": 0, "ssh TOKEN@gateway.invalid false": 0,
	} {
		actual, err := sshAccess{Token: "TOKEN", Command: command}.parseGateway(backend.Login{})
		if actual.Port != port || (err == nil) != (actual.Address == "gateway.invalid") || (err == nil) != (port != 0) {
			t.Errorf("%q returned %+v, %v", command, actual, err)
		}
	}
}

func FuzzParseGateway_NeverLeaksToken(f *testing.F) {
	const token = "0123456789abcdefghijklmnopqrstuv"
	f.Add("ssh -p 2222 ", "@gateway.invalid")
	f.Fuzz(func(t *testing.T, before, after string) {
		actual, err := sshAccess{Token: token, Command: before + token + after}.parseGateway(backend.Login{})
		if err != nil && strings.Contains(err.Error(), token) || err == nil && (actual.User != token || !actual.UserIsSecret) {
			t.Errorf("returned %+v, %v", actual, err)
		}
	})
}
