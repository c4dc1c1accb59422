package sshenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// clientScript passes a configuration to the real ssh, since ssh finds the default one without HOME. The
// host is an option, which a later -F cannot override: no address of a simulator is ever dialled.
const clientScript = `#!/bin/sh
printf '%%s\0' "$*" >>"%[1]s/calls"
exec %[2]q -F "%[1]s/ssh_config" -o HostName=127.0.0.1 -o IdentityAgent=none "$@"
`

// CreateClientPath returns a PATH whose ssh is the system's, and reaches this server for every address. It
// logs in with the key files given, and with none of the user's keys.
func (s *Server) CreateClientPath(keys ...string) string {
	s.tb.Helper()
	config := "Port " + s.port + "\nIdentityFile \"" + s.dir + "/no_key\"\n"
	for _, key := range keys {
		config += "IdentityFile \"" + key + "\"\n"
	}
	s.writeFile("ssh_config", config)
	bin := filepath.Join(s.dir, "bin")
	env.Check(s.tb, os.MkdirAll(bin, 0o700))
	s.writeFile("bin/ssh", fmt.Sprintf(clientScript, s.dir, env.RequireTool(s.tb, "ssh")))
	return bin + string(filepath.ListSeparator) + os.Getenv("PATH")
}

// ListClientCalls returns the arguments of each run of that ssh, as the process list reports them.
func (s *Server) ListClientCalls() []string {
	calls, _ := os.ReadFile(filepath.Join(s.dir, "calls")) // the first call creates it
	return strings.FieldsFunc(string(calls), func(r rune) bool { return r == 0 })
}
