package daytonav2sim

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A CreateRequest is the body of a create request.
type CreateRequest struct {
	Name          string            `json:"name"`
	Image         string            `json:"image"`
	Region        string            `json:"region_id"`
	User          string            `json:"user"`
	CPU           float64           `json:"cpu"`
	CoresMax      float64           `json:"cores_max"`
	MemoryMiB     int               `json:"memory_mib"`
	MemoryMaxMiB  int               `json:"memory_max_mib"`
	DiskMiB       int               `json:"disk_mib"`
	DiskMaxMiB    int               `json:"disk_max_mib"`
	Persistent    bool              `json:"persistent"`
	Labels        map[string]string `json:"labels"`
	Env           map[string]string `json:"env"`
	Network       *NetworkRules     `json:"network_policy"`
	Lifecycle     Lifecycle         `json:"lifecycle_policy"`
	CreateTimeout int64             `json:"create_timeout_seconds"`
	WaitSeconds   int64             `json:"wait_seconds"`
}

// NetworkRules are a network policy.
type NetworkRules struct {
	BlockAll           bool     `json:"block_all"`
	AllowCIDRs         []string `json:"allow_cidrs"`
	AllowDomains       []string `json:"allow_domains"`
	PassthroughDomains []string `json:"passthrough_domains"`
}

// A Lifecycle contains a sandbox's timers. The idle timer is stored, and never fires.
type Lifecycle struct {
	TimeoutSeconds int64  `json:"timeout_seconds"`
	OnTimeout      string `json:"on_timeout"`
	IdleSeconds    int64  `json:"idle_expiry_seconds"`
	OnIdle         string `json:"on_idle_timeout"`
	WakeOnRequest  *bool  `json:"wake_on_request"`
}

func (l Lifecycle) getTimeout() time.Duration { return time.Duration(l.TimeoutSeconds) * time.Second }

var (
	namePattern     = regexp.MustCompile(`^[\w-][\w.-]{0,127}$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

func (s *Sim) checkLifecycle(l Lifecycle, persistent bool) error {
	switch {
	case l.TimeoutSeconds < 1 || l.getTimeout() > s.maxTimeout():
		return fmt.Errorf("timeout_seconds must be from 1 to %.0f", s.maxTimeout().Seconds())
	case !persistent && (l.OnTimeout != "delete" || cmp.Or(l.OnIdle, "delete") != "delete"):
		return errors.New("stop and pause require a persistent sandbox")
	case (l.IdleSeconds > 0) != (l.OnIdle != ""):
		return errors.New("idle_expiry_seconds and on_idle_timeout must be set together")
	}
	return nil
}

func (s *Sim) checkCreateRequest(request CreateRequest) error {
	for key, value := range request.Labels {
		if len(request.Labels) > 100 || len(key) > 512 || len(value) > 512 {
			return errors.New("at most 100 labels, with 512 bytes in each key and value")
		}
	}
	for name := range request.Env {
		if !variablePattern.MatchString(name) || strings.HasPrefix(name, "RLP_") {
			return fmt.Errorf("invalid env name %s", name)
		}
	}
	switch rules := request.Network; {
	case !namePattern.MatchString(request.Name):
		return errors.New("invalid name")
	case request.CreateTimeout > 86400:
		return errors.New("create_timeout_seconds must be at most 86400")
	case rules != nil && !rules.BlockAll && len(rules.AllowCIDRs)+len(rules.AllowDomains) > 0:
		return errors.New("an allow list requires block_all")
	}
	return s.checkLifecycle(request.Lifecycle, request.Persistent)
}

func (s *Sim) createSandbox(c call) response {
	request := CreateRequest{Name: "sandbox", CreateTimeout: 3600, Lifecycle: Lifecycle{TimeoutSeconds: 300}}
	err := c.decodeBody(&request)
	if request.Lifecycle.OnTimeout = cmp.Or(request.Lifecycle.OnTimeout, map[bool]string{false: "delete", true: "pause"}[request.Persistent]); err == nil {
		err = s.checkCreateRequest(request)
	}
	key := c.project + "/" + c.Header.Get("Idempotency-Key")
	index := slices.IndexFunc(s.rows, func(r *row) bool { return r.key == key && r.Status != Deleted && !s.opts.IgnoreKey })
	switch rejection := s.nextRejection; {
	case c.Header.Get("Idempotency-Key") == "": // required, because the default region is a region group
		return response{http.StatusBadRequest, object{"code": "IDEMPOTENCY_KEY_REQUIRED", "message": "a key is required", "source": "DAYTONA_ROUTER"}}
	case err != nil:
		return newBadRequest(err)
	case index >= 0 && (s.rows[index].body == c.body || s.opts.ReplayChangedBody):
		return s.formatCreateResponse(s.rows[index])
	case index >= 0, s.retainedKeys[key]:
		return newError(http.StatusConflict, "IDEMPOTENCY_KEY_REUSED", "the idempotency key was used with a different request")
	case rejection != nil:
		s.nextRejection, s.retainedKeys[key] = nil, s.opts.RejectionRetainsKey
		return *rejection
	case !slices.Contains([]string{"", PlatformImage, ProjectImage}, request.Image):
		return newError(http.StatusNotFound, "IMAGE_NOT_FOUND", "image not found")
	}
	r := s.insertSandbox(Sandbox{CreateRequest: request, Project: c.project})
	r.key, r.body, r.BootCount = key, c.body, 1
	s.enqueueBoot(r, Queued, time.Duration(request.CreateTimeout)*time.Second, Failed)
	return s.formatCreateResponse(r)
}

func (s *Sim) formatCreateResponse(r *row) response {
	return response{http.StatusAccepted, object{
		"id": r.ID, "name": r.Name, "region_id": cmp.Or(r.Region, "earth"), "status": r.Status, "toolbox_proxy_url": s.URL() + "/toolbox", "wait_cap_seconds": 0,
	}}
}
