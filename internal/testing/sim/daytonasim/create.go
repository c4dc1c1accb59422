package daytonasim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

const maxArchiveInterval = 43200

var unsafeNamePattern = regexp.MustCompile(`<[^>]*>|(?i:https?://)|[[:cntrl:]]`)

// createBody contains the fields that the simulator processes. Like Daytona, it
// ignores other fields.
type createBody struct {
	Name             string            `json:"name"`
	Snapshot         string            `json:"snapshot"`
	Target           string            `json:"target"`
	User             string            `json:"user"`
	Public           bool              `json:"public"`
	Labels           map[string]string `json:"labels"`
	Env              map[string]string `json:"env"`
	CPU              int               `json:"cpu"`
	Memory           int               `json:"memory"`
	Disk             int               `json:"disk"`
	GPU              int               `json:"gpu"`
	BuildInfo        *struct{}         `json:"buildInfo"`
	NetworkBlockAll  bool              `json:"networkBlockAll"`
	NetworkAllowList string            `json:"networkAllowList"`
	DomainAllowList  string            `json:"domainAllowList"`
	AutoStop         int               `json:"autoStopInterval"`
	AutoPause        int               `json:"autoPauseInterval"`
	AutoArchive      int               `json:"autoArchiveInterval"`
	AutoDelete       int               `json:"autoDeleteInterval"`
	TTLMinutes       int               `json:"ttlMinutes"`
}

// createSandbox validates in Daytona's order. The name is checked last, so a quota
// error can mask a duplicate.
func (s *Sim) createSandbox(c *call) *Response {
	request := createBody{AutoStop: 15, AutoArchive: 10080, AutoDelete: -1}
	if err := json.Unmarshal([]byte(cmp.Or(c.Body, "{}")), &request); err != nil {
		return newBadRequest("%v", err)
	}
	if s.opts.Profile == Legacy {
		request.TTLMinutes, request.AutoPause = 0, 0
	}
	if message := request.validate(); message != "" {
		return NewErrorResponse(http.StatusBadRequest, message)
	}
	sandbox := request.newSandbox(c.organization)
	errorResponse := cmp.Or(s.checkAllowLists(sandbox), s.resolveSource(&request, sandbox), s.checkQuotaAndName(sandbox), checkStorable(sandbox.Labels), checkStorable(sandbox.Env))
	if errorResponse != nil {
		return errorResponse
	}
	if s.opts.Profile == Hosted && !s.opts.IgnoreTTL {
		sandbox.AutoDestroyAt = s.computeDeadline(minutesToDuration(request.TTLMinutes))
	}
	r := s.insertSandbox(sandbox)
	c.Sandbox = r.ID
	if r.State == Unknown {
		c.awaitedRow = r
	}
	return newSuccess(s.formatSandbox(&r.Sandbox))
}

func (request *createBody) validate() string {
	switch {
	case unsafeNamePattern.MatchString(request.Name):
		return "name must not contain HTML tags, URLs, or control characters"
	case request.TTLMinutes < 0:
		return "ttlMinutes must not be less than 0"
	case request.BuildInfo != nil && request.Snapshot != "":
		return "Cannot specify a snapshot when using a build info entry"
	case request.BuildInfo == nil && cmp.Or(request.CPU, request.Memory, request.Disk, request.GPU) != 0:
		return "Cannot specify Sandbox resources when using a snapshot"
	case request.AutoStop < 0:
		return "Auto-stop interval must be non-negative"
	case request.AutoArchive < 0:
		return "Auto-archive interval must be non-negative"
	case request.AutoStop != 0 && request.AutoPause != 0:
		return "autoStopInterval and autoPauseInterval cannot both be non-zero"
	}
	return ""
}

// checkStorable returns 500 if column contains a NUL, which the database rejects in JSON.
func checkStorable(column map[string]string) *Response {
	for name, value := range column {
		if strings.ContainsRune(name+value, 0) {
			return NewErrorResponse(http.StatusInternalServerError, "Internal Server Error")
		}
	}
	return nil
}

func (request *createBody) newSandbox(organization string) *Sandbox {
	return &Sandbox{
		Organization: organization, Name: request.Name, User: request.User, Target: regionIDs[request.Target],
		Labels: request.Labels, Env: request.Env, Public: request.Public, NetworkBlockAll: request.NetworkBlockAll,
		NetworkAllowList: request.NetworkAllowList, DomainAllowList: request.DomainAllowList,
		AutoStop: request.AutoStop, AutoDelete: request.AutoDelete,
		AutoArchive: min(cmp.Or(request.AutoArchive, maxArchiveInterval), maxArchiveInterval),
		State:       Unknown, Desired: Started,
	}
}

// resolveSource checks the region and sets the sandbox's snapshot and resources.
func (s *Sim) resolveSource(request *createBody, sandbox *Sandbox) *Response {
	if sandbox.Target == "" {
		return NewErrorResponse(http.StatusNotFound, "Region not found")
	}
	if request.BuildInfo != nil {
		defaults := defaultResources
		sandbox.Resources = Resources{cmp.Or(request.CPU, defaults.CPU), cmp.Or(request.Memory, defaults.Memory), cmp.Or(request.Disk, defaults.Disk), request.GPU}
		sandbox.State = PendingBuild
		return nil
	}
	ref := cmp.Or(request.Snapshot, DefaultSnapshot)
	snapshot, found := s.findSnapshot(sandbox.Organization, ref)
	switch {
	case !found:
		return newBadRequest("Snapshot %s not found. Did you add it through the Daytona Dashboard?", ref)
	case cmp.Or(snapshot.RegionID, sandbox.Target) != sandbox.Target:
		return newBadRequest("Snapshot %s is not available in region %s", ref, sandbox.Target)
	case snapshot.State != "active":
		return newBadRequest("Snapshot %s is %s", ref, snapshot.State)
	}
	sandbox.Snapshot, sandbox.Resources = snapshot.Name, snapshot.Resources
	if s.opts.WarmPool {
		sandbox.State = Started
	}
	return nil
}

// checkQuotaAndName checks that the organization has quota and an unused name for the sandbox.
func (s *Sim) checkQuotaAndName(sandbox *Sandbox) *Response {
	quotaError := s.checkQuota(sandbox)
	switch {
	case sandbox.Resources.GPU > 0 && sandbox.AutoDelete != 0:
		return newBadRequest("GPU sandboxes must be ephemeral - set autoDeleteInterval to 0")
	case s.opts.Suspended:
		return newSuspendedError()
	case quotaError != nil:
		return quotaError
	case s.opts.NoRunners:
		return newBadRequest("No available runners")
	case slices.ContainsFunc(s.rows, func(r *row) bool {
		return r.Name == sandbox.Name && r.Organization == sandbox.Organization && !r.purged
	}):
		return errorf(http.StatusConflict, "Sandbox with name %s already exists", sandbox.Name)
	}
	return nil
}
