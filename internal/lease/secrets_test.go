package lease_test

import (
	"fmt"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

type sensitiveSpec struct {
	spec
	UserData lease.Secret `json:"user_data,omitempty"`
	Password lease.Secret `json:"-"`
}

func (s sensitiveSpec) SensitiveAttributes() lease.Secrets {
	return lease.Secrets{"user_data": string(s.UserData), "password_wo": string(s.Password)}
}

func TestIntent_DigestsSensitiveAttributes(t *testing.T) {
	getFields := func(id lease.ID, userData, password lease.Secret) lease.Fields {
		return lease.Intent{ID: id, Spec: sensitiveSpec{UserData: userData, Password: password}}.Fields()
	}
	original := getFields(id, "token-1", "")
	assertEqual(t, "another value", original.ListChanged(getFields(id, "token-2", "")), []string{"memory.user_data"})
	assertEqual(t, "another salt", original.ListChanged(getFields("cbx_000000000000", "token-1", "")), []string{"memory.user_data"})
	assertEqual(t, "write-only value", getFields(id, "", "hunter2"), lease.Intent{ID: id, Spec: spec{}}.Fields())

	intent := lease.Intent{ID: id, Spec: sensitiveSpec{UserData: "token-1", Password: "hunter2"}}
	text := fmt.Sprintf("%s %+v %s", intent.Fields(), intent, intent.ListSecrets().Redact("token-1 hunter2"))
	if strings.Contains(text, "token-1") || strings.Contains(text, "hunter2") {
		t.Errorf("a secret is in %s", text)
	}
}
