package proxmox

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// labelRenewal contains the time of the last renewal in Unix microseconds, and its deadline in Unix seconds or 0.
const (
	labelRenewal  = "tf_renewal"
	renewalFormat = "%d-%d"
)

var renewalLine = regexp.MustCompile(`(?m)^` + labelRenewal + `=.*\n?`)

// parseRenewal returns no renewal for a missing or malformed value.
func parseRenewal(value string) (renewal lease.RenewalRecord) {
	var renewedAt, deadline int64
	if _, err := fmt.Sscanf(value, renewalFormat, &renewedAt, &deadline); err != nil {
		return renewal
	}
	if renewal.RenewedAt = time.UnixMicro(renewedAt).UTC(); deadline > 0 {
		renewal.Deadline = time.Unix(deadline, 0).UTC()
	}
	return renewal
}

// RecordRenewal implements [engine.RenewalRecorder].
func (g *guest) RecordRenewal(ctx context.Context, renewal lease.RenewalRecord) error {
	value := fmt.Sprintf(renewalFormat, renewal.RenewedAt.UnixMicro(), max(renewal.Deadline.Unix(), 0))
	description := insertLabel(renewalLine.ReplaceAllString(g.config["description"], ""), labelRenewal, value)
	if g.config["lock"] != "" || len(description) > maxDescriptionBytes {
		return nil
	}
	if err := g.writeConfig(ctx, "recording the renewal of", params{"description": description}); !isForbidden(err) {
		return err
	}
	return nil
}
