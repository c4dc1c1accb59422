package proxmox

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// cloudInitResultPath exists once cloud-init has finished in this boot.
	cloudInitResultPath = "/run/cloud-init/result.json"
	// cloudInitUptimeLimit is the uptime from which a refresh no longer requests that file.
	cloudInitUptimeLimit = time.Hour
	privReadGuestFile    = "VM.GuestAgent.FileRead or VM.GuestAgent.Unrestricted or " + privMonitor
	cloudInitOptOut      = "or set wait_for_cloud_init = false"
)

var (
	// fileNotFound and agentCommandDisabled match the guest agent's error messages. qemu qga/commands-posix.c, qapi/qmp-dispatch.c.
	fileNotFound         = regexp.MustCompile(`No such file`)
	agentCommandDisabled = regexp.MustCompile(`has been disabled`)
	// failedModule starts an error in the result, as in "('scripts-user', RuntimeError(...))".
	failedModule = regexp.MustCompile(`^\('([a-z0-9_-]{1,40})',`)
)

// checkCloudInit marks a VM with user data as not ready until cloud-init has finished. Only during
// set-up does an error or an unresponsive agent affect readiness.
func (g *guest) checkCloudInit(ctx context.Context, m *lease.Machine) {
	awaited := g.config.properties(g.config.findSeedDisk()).getValue("serial") == awaitedSeedSerial
	if spec, ok := g.spec.(*vmSpec); ok && spec.WaitForCloudInit.isDisabled() {
		awaited = false
	}
	if !awaited || !m.Ready || g.acquired && g.uptime > cloudInitUptimeLimit {
		return
	}
	file, err := queryAgent[struct {
		Content string `json:"content"`
	}](ctx, g, "reading cloud-init's result in "+g.String(), "/agent/file-read?file="+url.QueryEscape(cloudInitResultPath))
	var result struct {
		V1 *struct {
			Errors []string `json:"errors"`
		} `json:"v1"`
	}
	switch {
	case errorMatches(err, fileNotFound), err == nil && (json.Unmarshal([]byte(file.Content), &result) != nil || result.V1 == nil):
		m.NotReadyReason = "cloud-init has not finished in " + g.String()
	case g.acquired, err == nil && len(result.V1.Errors) == 0:
		return
	case err == nil:
		m.Terminal, m.NotReadyReason = true, fmt.Sprintf("cloud-init failed in %s (%s): see /var/log/cloud-init-output.log in %s",
			g.guestRef, describeCloudInitErrors(result.V1.Errors), m.IPAddress)
	case isForbidden(err), errorMatches(err, agentCommandDisabled):
		m.Terminal, m.NotReadyReason = true, fmt.Sprintf("%v; allow the guest agent to read files, %s", err, cloudInitOptOut)
	default:
		m.NotReadyReason = fmt.Sprintf("%v; waiting for cloud-init needs qemu-guest-agent in the guest: install it, %s", err, cloudInitOptOut)
	}
	m.Ready = false
}

// describeCloudInitErrors returns only the modules' names, because an error can quote the user data.
func describeCloudInitErrors(errs []string) string {
	var modules []string
	for _, text := range errs {
		if match := failedModule.FindStringSubmatch(text); match != nil {
			modules = append(modules, "module "+match[1])
		} else {
			modules = append(modules, "outside any module")
		}
	}
	return backend.Quote(strings.Join(backend.NormalizeSet(modules), ", "))
}
