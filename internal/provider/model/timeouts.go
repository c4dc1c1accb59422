package model

import (
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// The default timeouts.
const (
	DefaultCreateTimeout = 20 * time.Minute
	DefaultReadTimeout   = 2 * time.Minute
	defaultDeleteTimeout = 10 * time.Minute
)

// Timeouts limit each operation on a lease.
type Timeouts struct{ Create, Read, Update, Delete time.Duration }

// decodeTimeouts uses the default for a timeout that is null, unknown or not positive.
func decodeTimeouts(configured tfvalue.Object) Timeouts {
	decodeTimeout := func(operation string, fallback time.Duration) time.Duration {
		if timeout, err := time.ParseDuration(configured.Text(operation)); err == nil && timeout > 0 {
			return timeout
		}
		return fallback
	}
	create := decodeTimeout("create", DefaultCreateTimeout)
	return Timeouts{
		Create: create, Read: decodeTimeout("read", DefaultReadTimeout), Update: decodeTimeout("update", create), Delete: decodeTimeout("delete", defaultDeleteTimeout),
	}
}

// NewTimeoutsAttribute returns the schema of timeouts.
func NewTimeoutsAttribute(ctx context.Context) schema.Attribute {
	formatDefault := func(d time.Duration) string { return "`" + lease.FormatDuration(d) + "`." }
	attribute := timeouts.Attributes(ctx, timeouts.Opts{
		Create: true, CreateDescription: "How long to wait for the machine. Defaults to " + formatDefault(DefaultCreateTimeout),
		Read: true, ReadDescription: "The timeout of a refresh. Defaults to " + formatDefault(DefaultReadTimeout),
		Update: true, UpdateDescription: "The timeout of an in-place update. Defaults to `create`.",
		Delete: true, DeleteDescription: "How long to wait for the machine's deletion. Defaults to " + formatDefault(defaultDeleteTimeout),
	})
	if nested, ok := attribute.(schema.SingleNestedAttribute); ok {
		nested.MarkdownDescription = "Timeouts, as positive durations such as `30s` or `1h`. " +
			"After a timeout, the next run resumes."
		return nested
	}
	return attribute
}
