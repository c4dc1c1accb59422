package agentsandbox

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxVariableBytes is the longest NAME=value that Linux passes to a process: MAX_ARG_STRLEN less its NUL.
const maxVariableBytes = 128<<10 - 1

// checkCreate refuses variables that a claim accepts, but with which its pod could never run.
func checkCreate(intent lease.Intent) error {
	env := intent.Env()
	for _, name := range slices.Sorted(maps.Keys(env)) {
		attribute := string(Kind) + "." + lease.FieldEnv
		if _, writeOnly := intent.WriteOnlyEnv[name]; writeOnly {
			attribute = string(Kind) + "." + lease.FieldWriteOnlyEnv
		}
		if len(validation.IsRelaxedEnvVarName(name)) > 0 {
			return lease.NewAttributeError(attribute, "has the name %.80q, but Kubernetes accepts only printable ASCII", name)
		}
		if size := len(name + "=" + env[name]); size > maxVariableBytes {
			return lease.NewAttributeError(attribute, "has %d bytes in the variable %.80q; Linux starts no process with more than %d", size, name, maxVariableBytes)
		}
	}
	return nil
}
