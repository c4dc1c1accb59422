package daytonav2sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

type object = map[string]any

// A call is an authorized request.
type call struct {
	*http.Request
	apiKey
	body string
	// sandbox is the row that the path identifies.
	sandbox *row
}

// decodeBody rejects unknown fields, as the API does. A missing body retains the defaults.
func (c call) decodeBody(destination any) error {
	decoder := json.NewDecoder(strings.NewReader(cmp.Or(c.body, "{}")))
	decoder.DisallowUnknownFields()
	return decoder.Decode(destination)
}

type response struct {
	status int
	body   object
}

func newError(status int, code, message string) response {
	return response{status, object{"code": code, "message": message, "source": "DAYTONA_API"}}
}

func newBadRequest(err error) response {
	return newError(http.StatusBadRequest, "BAD_REQUEST", err.Error())
}

func newConflict(r *row) response {
	return newError(http.StatusConflict, "CONFLICT", fmt.Sprintf("the sandbox is %s", r.Status))
}

type route struct {
	// pattern is the method and the path template from the OpenAPI document.
	pattern, permission string
	handle              func(call) response
}

func (s *Sim) newHandler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range []route{
		{"GET /api-keys/current", "", s.describeKey},
		{"GET /orgs/{org_id}/limits", "read:limits", s.getLimits},
		{"GET /images/search", "read:images", searchImages},
		{"GET /images/{id}", "read:images", getImage},
		{"POST /sandboxes", "write:sandboxes", s.createSandbox},
		{"GET /sandboxes/search", "read:sandboxes", s.searchSandboxes},
		{"GET /sandboxes/{sandbox_id}", "read:sandboxes", s.getSandbox},
		{"DELETE /sandboxes/{sandbox_id}", "delete:sandboxes", s.deleteSandbox},
		{"GET /sandboxes/{sandbox_id}/network-policy", "read:sandboxes", s.getNetworkPolicy},
		{"PATCH /sandboxes/{sandbox_id}/lifecycle-policy", "delete:sandboxes", s.updateLifecycle},
		{"POST /sandboxes/{sandbox_id}/start", "write:sandboxes", s.startOrResume},
		{"POST /sandboxes/{sandbox_id}/resume", "write:sandboxes", s.startOrResume},
		{"POST /sandboxes/{sandbox_id}/access-token", "write:sandboxes", s.createToken},
		{"/", "", func(call) response {
			return response{http.StatusNotFound, object{"code": "NOT_FOUND", "message": "no route", "source": "DAYTONA_ROUTER"}}
		}},
	} {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) { s.serveRequest(w, request, r) })
	}
	return mux
}

func (s *Sim) serveRequest(w http.ResponseWriter, request *http.Request, r route) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	defer s.lock()()
	result := s.dispatchRequest(call{Request: request, body: string(body)}, r)
	encoded, _ := json.Marshal(result.body) // every value is plain data
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Date", s.now().UTC().Format(http.TimeFormat))
	w.Header().Set("X-Daytona-Trace-Id", strings.ReplaceAll(uuid.NewString(), "-", ""))
	if err := s.schema.checkExchange(request, body, result.status, w.Header(), encoded); err != nil {
		s.violations = append(s.violations, fmt.Sprintf("%s %s: %v", request.Method, request.URL.Path, err))
	}
	w.WriteHeader(result.status)
	_, _ = w.Write(encoded)
}

func (s *Sim) dispatchRequest(c call, r route) response {
	c.apiKey = s.keys[strings.TrimPrefix(c.Header.Get("Authorization"), "Bearer ")]
	id := c.PathValue("sandbox_id")
	c.sandbox = s.findRow(id)
	isForeign := c.sandbox != nil && c.sandbox.Project != c.project
	switch {
	case c.project == "":
		return newError(http.StatusUnauthorized, "UNAUTHORIZED", "invalid credentials")
	case r.permission != "" && !slices.Contains(c.permissions, r.permission), isForeign && s.opts.ForbidOtherProject:
		return newError(http.StatusForbidden, "FORBIDDEN", "missing permission "+r.permission)
	case id != "" && (c.sandbox == nil || isForeign || c.sandbox.Status == Deleted && s.opts.PurgeDeleted):
		return newError(http.StatusNotFound, "NOT_FOUND", "sandbox not found")
	}
	return r.handle(c)
}

func (s *Sim) describeKey(c call) response {
	return response{http.StatusOK, object{
		"id": uuid.NewString(), "project_id": c.project, "name": "simulated", "created_at": s.now().UTC(), "project_permissions": c.permissions,
		"sync_to_v0": false, "context": object{"org_id": s.organization, "org_name": "Simulated", "project_name": "default"},
	}}
}

func (s *Sim) getLimits(c call) response {
	if c.PathValue("org_id") != s.organization {
		return newError(http.StatusNotFound, "NOT_FOUND", "organization not found")
	}
	unlimited, seconds := object{"limit": nil, "usage": 0}, int64(s.maxTimeout().Seconds())
	return response{http.StatusOK, object{
		"sandbox_timeout":   object{"max_seconds": seconds, "ceiling_seconds": seconds},
		"sandbox_resources": object{"max_cores": 64, "max_memory_mib": 128 << 10, "max_disk_mib": 256 << 10},
		"sandboxes":         object{"concurrent": unlimited, "total": unlimited, "queued": unlimited},
		"storage":           object{"volumes": unlimited, "images": unlimited, "snapshots": unlimited},
		"gpus":              object{"concurrent": unlimited}, "image_builds": object{"concurrent": unlimited},
		"secrets_per_project": unlimited, "api_keys_per_project": unlimited, "api_keys_per_organization": unlimited,
	}}
}

func formatImage(name, status string) object {
	epoch := time.Unix(0, 0).UTC()
	return object{
		"id": "img_1", "name": name, "status": status, "platform": name == PlatformImage, "default": name == PlatformImage, "deprecated": false,
		"anonymous": false, "class": "linux", "created_at": epoch, "updated_at": epoch, "origin": "build", "retention": "permanent",
		"region_id": "us", "region_ids": []string{"us"}, "format_version": 2, "format_outdated": false,
	}
}

// getImage resolves only the names of the project's own images.
func getImage(c call) response {
	status, found := map[string]string{ProjectImage: "ready", FailedImage: "failed"}[c.PathValue("id")]
	if !found {
		return newError(http.StatusNotFound, "NOT_FOUND", "image not found")
	}
	return response{http.StatusOK, formatImage(c.PathValue("id"), status)}
}

func searchImages(c call) response {
	images := []object{}
	if query := c.URL.Query(); query.Get("name") == PlatformImage && cmp.Or(query.Get("platform"), "false") != "false" {
		image := formatImage(PlatformImage, "ready")
		image["cursor"] = "1"
		images = append(images, image)
	}
	return response{http.StatusOK, object{"images": images, "total": len(images), "total_relation": "eq"}}
}
