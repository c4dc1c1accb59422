package docker

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Healthcheck overrides the fields of the image's health check that it sets.
type Healthcheck struct {
	// Test starts with CMD, CMD-SHELL or NONE.
	Test        []string `json:"test,omitempty"`
	Interval    string   `json:"interval,omitempty"`
	Timeout     string   `json:"timeout,omitempty"`
	StartPeriod string   `json:"start_period,omitempty"`
	Retries     int      `json:"retries,omitempty"`
}

func (s *Spec) normalizeHealthcheck() error {
	h := &s.Healthcheck
	if h.Retries < 0 || h.Retries > math.MaxInt32 {
		return lease.NewAttributeError("healthcheck", "has %d retries: use 1 or more, or omit it", h.Retries)
	}
	for _, period := range []struct {
		name string
		text *string
	}{{"interval", &h.Interval}, {"timeout", &h.Timeout}, {"start_period", &h.StartPeriod}} {
		input := strings.ToLower(strings.TrimSpace(*period.text))
		switch d, err := time.ParseDuration(input); {
		case input == "", err == nil && d == 0:
			*period.text = ""
		case err != nil || d < container.MinimumDuration:
			return lease.NewAttributeError("healthcheck", `has the %s %.40q: use a duration of 1ms or more, such as "5s"`, period.name, *period.text)
		default:
			*period.text = lease.FormatDuration(d)
		}
	}
	return h.normalizeTest()
}

// normalizeTest is stricter than the engine, which ignores a test that it does not recognize.
func (h *Healthcheck) normalizeTest() error {
	if len(h.Test) == 0 {
		h.Test = nil
		return nil
	}
	h.Test[0] = strings.ToUpper(strings.TrimSpace(h.Test[0]))
	form, argumentCount := h.Test[0], len(h.Test)-1
	wellFormed := form == "CMD" && argumentCount > 0 || form == "CMD-SHELL" && argumentCount == 1 || form == "NONE" && argumentCount == 0
	switch {
	case !wellFormed:
		return lease.NewAttributeError("healthcheck", `needs a test of the form ["CMD", "program", "argument"], ["CMD-SHELL", "script"] or ["NONE"]`)
	case slices.ContainsFunc(h.Test, hasNUL):
		return lease.NewAttributeError("healthcheck", "must not contain a NUL character")
	}
	return nil
}

// buildConfig returns the health check in the format of a create request, or nil if nothing is set.
func (h Healthcheck) buildConfig() *container.HealthConfig {
	if h.Test == nil && h.Interval+h.Timeout+h.StartPeriod == "" && h.Retries == 0 {
		return nil
	}
	parseDuration := func(text string) time.Duration {
		d, _ := time.ParseDuration(text) // empty text yields 0, which inherits the image's value
		return d
	}
	return &container.HealthConfig{
		Test: h.Test, Interval: parseDuration(h.Interval), Timeout: parseDuration(h.Timeout), StartPeriod: parseDuration(h.StartPeriod), Retries: h.Retries,
	}
}
