package proxmoxsim

import (
	"maps"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/schema"
)

const (
	uploadRoute        = "POST /nodes/{node}/storage/{storage}/upload"
	downloadRoute      = "POST /nodes/{node}/storage/{storage}/download-url"
	deleteFileRoute    = "DELETE /nodes/{node}/storage/{storage}/content/{volume}/{name}" // a volume ID has a slash
	createVMRoute      = "POST /nodes/{node}/qemu"
	fileReadRoute      = "GET /nodes/{node}/qemu/{vmid}/agent/file-read"
	cloudInitDumpRoute = "GET /nodes/{node}/qemu/{vmid}/cloudinit/dump"

	loginRoute    = "POST /access/ticket"
	haStatusRoute = "GET /cluster/ha/status/current"
	networkRoute  = "GET /nodes/{node}/network"
	storageRoute  = "GET /nodes/{node}/storage"
	contentRoute  = "GET /nodes/{node}/storage/{storage}/content"
	optionsRoute  = "GET /cluster/options"
	resumeRoute   = "POST /nodes/{node}/qemu/{vmid}/status/resume"
)

// routesWithoutSchema are the routes that the excerpt of the schema lacks. Only their own declarations check them.
var routesWithoutSchema = []string{
	haStatusRoute, networkRoute, storageRoute, contentRoute, optionsRoute, resumeRoute,
	uploadRoute, downloadRoute, deleteFileRoute, createVMRoute, fileReadRoute, cloudInitDumpRoute,
}

type (
	handler func(*Server, *call) (any, error)
	// An authorizer is the check that Proxmox runs before it forwards a request.
	authorizer func(*Server, *call) error
)

type route struct {
	name       string
	segments   []string
	kind       Kind
	params     schema.Object
	authorizer authorizer
	handle     handler
}

var routes = buildRoutes()

func buildRoutes() []*route {
	var table []*route
	addRoute := func(name, params string, authorize authorizer, h handler) {
		r := &route{name: name, segments: strings.Split(name, "/"), params: declareParams(name, params), authorizer: authorize, handle: h}
		if len(r.segments) > 3 {
			r.kind = Kind(r.segments[3])
		}
		table = append(table, r)
	}
	const node, vm, ct = " /nodes/{node}", " /nodes/{node}/qemu/{vmid}", " /nodes/{node}/lxc/{vmid}"
	audit, power, allocate := newGuestAuthorizer("VM.Audit"), newGuestAuthorizer("VM.PowerMgmt"), newGuestAuthorizer("VM.Allocate")
	configure := []string{"VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"}
	configureVM := newGuestAuthorizer(append([]string{"VM.Config.CDROM", "VM.Config.HWType", "VM.Config.Cloudinit"}, configure...)...)

	addRoute("GET /version", "", nil, (*Server).getVersion)
	addRoute(loginRoute, "username! password! realm new-format otp path privs tfa-challenge", nil, (*Server).createTicket)
	addRoute("GET /access/permissions", "path userid", nil, (*Server).listPermissions)
	addRoute("GET /cluster/status", "", authorizeClusterAudit, (*Server).getClusterStatus)
	addRoute(haStatusRoute, "", authorizeClusterAudit, (*Server).getHAStatus)
	addRoute("GET /cluster/nextid", "vmid", nil, (*Server).getNextID)
	addRoute(optionsRoute, "", nil, (*Server).getClusterOptions)
	addRoute("GET /cluster/resources", "type", nil, (*Server).listResources)
	addRoute("GET /cluster/tasks", "", nil, (*Server).listClusterTasks)
	addRoute("GET /nodes", "", nil, (*Server).listNodes)
	addRoute("GET /pools", "poolid type", nil, (*Server).listPools)
	addRoute("POST /pools", "poolid! comment", authorizePool, (*Server).createPool)
	addRoute("PUT /pools", "poolid! comment vms storage delete allow-move", authorizePool, (*Server).updatePool)
	addRoute("DELETE /pools", "poolid!", authorizePool, (*Server).deletePool)
	addRoute("GET"+node+"/certificates/info", "", nil, (*Server).listCertificates)
	addRoute(networkRoute, "type", nil, (*Server).listNetworks)
	addRoute(storageRoute, "storage content enabled target format", nil, (*Server).listStorages)
	addRoute(contentRoute, "content vmid", authorizeContentList, (*Server).listContent)
	addRoute("GET"+node+"/tasks", "source typefilter vmid userfilter statusfilter errors since until start limit", nil, (*Server).listTasks)
	addRoute("GET"+node+"/tasks/{upid}/status", "", nil, (*Server).getTaskStatus)
	addRoute("GET"+node+"/tasks/{upid}/log", "start limit download", nil, (*Server).getTaskLog)
	addRoute("DELETE"+node+"/tasks/{upid}", "", nil, (*Server).abortTask)

	addRoute(uploadRoute, "content! filename! checksum checksum-algorithm", newStorageAuthorizer("Datastore.AllocateTemplate"), (*Server).uploadFile)
	addRoute(downloadRoute, "content! filename! url! checksum checksum-algorithm verify-certificates", authorizeDownload, (*Server).downloadFile)
	addRoute(deleteFileRoute, "delay", newStorageAuthorizer("Datastore.Allocate"), (*Server).deleteFile)

	addRoute(createVMRoute, "vmid! ...", nil, (*Server).createVM)
	addRoute(fileReadRoute, "file! count", authorizeFileRead, (*Server).readGuestFile)
	addRoute(cloudInitDumpRoute, "type!", audit, (*Server).dumpCloudInit)
	addRoute("GET"+node+"/qemu", "full", nil, (*Server).listGuests)
	addRoute("POST"+vm+"/clone", "newid! name description pool full storage format target snapname bwlimit", authorizeClone, (*Server).cloneVM)
	addRoute("PUT"+vm+"/config", "...", configureVM, (*Server).putConfig)
	addRoute("POST"+vm+"/config", "...", configureVM, (*Server).postConfig)
	addRoute("PUT"+vm+"/resize", "disk! size! digest skiplock", newGuestAuthorizer("VM.Config.Disk"), (*Server).resizeVM)
	addRoute("GET"+vm+"/agent/network-get-interfaces", "", authorizeAgent, (*Server).listAgentInterfaces)
	addRoute(resumeRoute, "skiplock nocheck", power, (*Server).resumeVM)
	addRoute("DELETE"+vm, "purge destroy-unreferenced-disks skiplock", allocate, (*Server).destroyGuest)

	addRoute("GET"+node+"/lxc", "", nil, (*Server).listGuests)
	addRoute("POST"+node+"/lxc", "vmid! ostemplate! ...", nil, (*Server).createCT)
	addRoute("POST"+ct+"/clone", "newid! hostname description pool full storage target snapname bwlimit", authorizeClone, (*Server).cloneCT)
	addRoute("PUT"+ct+"/config", "...", newGuestAuthorizer(configure...), (*Server).putConfig)
	addRoute("PUT"+ct+"/resize", "disk! size! digest", newGuestAuthorizer("VM.Config.Disk"), (*Server).resizeCT)
	addRoute("GET"+ct+"/interfaces", "", audit, (*Server).listContainerInterfaces)
	addRoute("DELETE"+ct, "purge destroy-unreferenced-disks force", allocate, (*Server).destroyGuest)

	for _, guest := range []string{vm, ct} {
		addRoute("GET"+guest+"/config", "current snapshot", audit, (*Server).getConfig)
		addRoute("GET"+guest+"/status/current", "", audit, (*Server).getCurrentStatus)
		addRoute("POST"+guest+"/status/start", "...", power, (*Server).startGuest)
		addRoute("POST"+guest+"/status/stop", "...", power, newStopHandler("stop"))
		addRoute("POST"+guest+"/status/shutdown", "...", power, newStopHandler("shutdown"))
	}
	return table
}

// findRoute also adds the path's parameters to params.
func findRoute(method, path string, params map[string]string) *route {
	segments := strings.Split(method+" "+strings.TrimSuffix(path, "/"), "/")
	for _, r := range routes {
		if found, ok := r.matchSegments(segments); ok {
			maps.Copy(params, found)
			return r
		}
	}
	return nil
}

func (r *route) matchSegments(segments []string) (map[string]string, bool) {
	if len(segments) != len(r.segments) {
		return nil, false
	}
	found := map[string]string{}
	for i, expected := range r.segments {
		if name := strings.Trim(expected, "{}"); name != expected {
			found[name] = segments[i]
		} else if segments[i] != expected {
			return nil, false
		}
	}
	return found, true
}

// knownParams are the rules that apply even without the published schema.
var knownParams = func() map[string]schema.Param {
	params := map[string]schema.Param{
		"cores":       {Type: "integer", Minimum: "1"},
		"swap":        {Type: "integer", Minimum: "0"},
		"hostname":    {Format: "dns-name", MaxLength: "255"},
		"description": {MaxLength: "8192"},
		"source":      {Enum: []string{"archive", "active", "all"}},
	}
	for names, p := range map[string]schema.Param{
		"vmid newid":  {Type: "integer", Format: "pve-vmid"},
		"node target": {Format: "pve-node"},
		"pool poolid": {Format: "pve-poolid"},
		"name":        {Format: "dns-name"},
		"tags":        {Format: "pve-tag-list"},
		"storage":     {Format: "pve-storage-id-list"},
		"sshkeys":     {Format: "urlencoded"},
		"ipconfig[n]": {Format: "pve-qm-ipconfig"},
		"cicustom":    {Format: "pve-qm-cicustom"},
		"full current purge destroy-unreferenced-disks force skiplock protection onboot unprivileged template": {Type: "boolean"},
	} {
		for name := range strings.FieldsSeq(names) {
			params[name] = p
		}
	}
	return params
}()

// declareParams builds a route's parameters from its path and a list of names, where
// "!" marks a required one and "..." accepts any other.
func declareParams(route, list string) schema.Object {
	names := strings.Fields(list)
	for segment := range strings.SplitSeq(route, "/") {
		if name := strings.Trim(segment, "{}"); name != segment {
			names = append(names, name)
		}
	}
	o := schema.Object{Properties: map[string]schema.Param{}, Additional: schema.Flag(strings.HasSuffix(list, "..."))}
	if o.Additional {
		for name := range knownParams {
			names = append([]string{name}, names...)
		}
	}
	for _, name := range names {
		name, required := strings.CutSuffix(name, "!")
		p := knownParams[name]
		p.Optional = schema.Flag(!required)
		if name == "description" && strings.HasSuffix(route, "/clone") {
			p.MaxLength = ""
		}
		o.Properties[name] = p
	}
	return o
}
