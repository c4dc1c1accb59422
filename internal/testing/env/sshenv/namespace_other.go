//go:build !linux

package sshenv

import (
	"fmt"
	"syscall"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func newNamespaces() (*syscall.SysProcAttr, error) {
	return nil, fmt.Errorf("a private sshd is %w: it requires Linux", env.ErrUnavailable)
}
