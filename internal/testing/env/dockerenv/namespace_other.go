//go:build !linux

package dockerenv

import (
	"fmt"
	"syscall"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var errNotLinux = fmt.Errorf("a Docker engine is %w outside Linux", env.ErrUnavailable)

func newNamespaces() (*syscall.SysProcAttr, error) { return nil, errNotLinux }

func (*Engine) runInNetworkNamespace(func() error) error { return errNotLinux }

func (*Engine) terminateDockerd() error { return errNotLinux }
