//go:build !linux

package kubeenv

import (
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func (*Cluster) startRealNode() error {
	return fmt.Errorf("a kubelet is %w: it requires Linux", env.ErrUnavailable)
}
