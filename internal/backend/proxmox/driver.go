// Package proxmox leases virtual machines and containers from Proxmox VE.
//
// A guest's address is its VMID, the only value that is unique within a cluster, and its marker is in
// the description that the create request contains. Its node is a location and not part of its identity.
package proxmox

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Keys of a guest's identity.
const (
	identityKeyGeneration = "vmgenid"
	identityKeySMBIOS     = "smbios_uuid"
	identityKeyMAC        = "mac"
)

// Names of a guest's outputs.
const (
	OutputVMID       = "vmid"
	OutputNode       = "node"
	OutputGeneration = "vmgenid"
	OutputSSHUser    = "ssh_user"
)

// The two backends share their settings, their scope and one VMID namespace.
var (
	// VMDriver leases clones of a QEMU template.
	VMDriver = backend.Driver{
		Kind: qemu.lease, Block: "proxmox", HostnameAttribute: "hostname", Capabilities: newCapabilities(identityKeyGeneration, identityKeySMBIOS),
		ParseSpec: parseVM, SpecWarnings: listSpecWarnings, CheckCreate: qemu.checkCreate, CheckPool: checkPool, Open: qemu.open,
	}
	// LXCDriver leases containers.
	LXCDriver = backend.Driver{
		Kind: lxc.lease, Block: "proxmox", HostnameAttribute: "hostname", Capabilities: newCapabilities(identityKeyMAC),
		ParseSpec: parseLXC, SpecWarnings: listSpecWarnings, CheckCreate: lxc.checkCreate, CheckPool: checkPool, Open: lxc.open,
	}
)

func newCapabilities(identity ...string) backend.Capabilities {
	return backend.Capabilities{Scope: "root CA fingerprint", Address: "VMID", Identity: identity}
}

// A kind contains the API names in which VMs and containers differ.
type kind struct {
	lease lease.Kind
	// path is the kind in the API's paths and lists, and tool is its command-line tool on a node.
	path, noun, tool     string
	nameOption, ipOption string
	// diskContent is the content type of a storage for its disks.
	diskContent                        string
	cloneTask, createTask, destroyTask string
}

var (
	qemu = &kind{
		lease: "proxmox_vm", path: "qemu", noun: "VM", tool: "qm", diskContent: "images",
		nameOption: "name", ipOption: "ipconfig0", cloneTask: "qmclone", createTask: "qmcreate", destroyTask: "qmdestroy",
	}
	lxc = &kind{
		lease: "proxmox_lxc", path: "lxc", noun: "container", tool: "pct", diskContent: "rootdir",
		nameOption: "hostname", ipOption: "net0", cloneTask: "vzclone", createTask: "vzcreate", destroyTask: "vzdestroy",
	}
	kindsByPath = map[string]*kind{qemu.path: qemu, lxc.path: lxc}
)

// A cluster is a connection that leases one kind of guest.
type cluster struct {
	kind *kind
	api  *api

	// createSlots limits the concurrent creates, and templateLocks has a lock for each container template.
	createSlots   *semaphore.Weighted
	templateLocks mutexes[number]
	nextID        cache.Cache[struct{}, nextIDOption]
	nodes         cache.Cache[struct{}, []nodeRow]
	// passedChecks contains the preflight checks that have passed.
	passedChecks cache.OnceOK
	// guests is the guest list that the leases of a run share.
	guests cache.Cache[struct{}, *guestList]
	// placed counts the guests and memory that this run has allocated on each of its target_nodes.
	placed placements
	// blockedVMIDs contains the VMIDs at which a create has failed on an earlier guest's volume.
	blockedVMIDs   sync.Map
	importStorages cache.Cache[string, storageRow]
	// configuredAttempts contains the nonces whose options this run has written, and deletedUploads the names
	// that it has observed to be deleted.
	configuredAttempts, deletedUploads sync.Map
	// scopeNode is the node that last returned the cluster's scope.
	scopeNode atomic.Pointer[string]
	// knownGuest is a guest that was observed to exist. A guest list that lacks it may be incomplete.
	knownGuest atomic.Pointer[guestRef]
}

func (k *kind) open(opts backend.Options) (backend.Connection, error) {
	access, err := readSettings(opts)
	if err != nil {
		return nil, err
	}
	c := &cluster{kind: k, api: newAPI(access, opts.UserAgent), createSlots: semaphore.NewWeighted(int64(access.parallelClones))}
	c.guests.MaxAge, c.nextID.MaxAge, c.nodes.MaxAge = engine.MaxCacheAge, engine.MaxCacheAge, engine.MaxCacheAge
	return c, nil
}
