package proxmoxsim

import "time"

// templateStorage contains OSTemplate, and does not support VM disks.
const templateStorage = "local"

// storages records, for each storage, whether every node has the same content.
var storages = map[string]bool{templateStorage: false, LocalStorage: false, SharedStorage: true, ImportStorage: false}

// seedCluster initializes a new cluster.
func (s *Server) seedCluster() {
	s.cluster = cluster{
		rootCA: s.rootCA, nodes: map[string]*node{Node1: {}, Node2: {}}, pools: map[string]string{Pool: ""},
		guests: map[int]*guest{}, stats: map[int]stats{}, nextPush: time.Now().Add(s.opts.StatsInterval),
		fileLocks: map[string]int{}, offlineStorages: map[string]bool{}, orphans: map[string]int{}, usedVMIDs: map[int]bool{},
	}
	if s.opts.Standalone {
		delete(s.nodes, Node2)
	}
	s.access = access{
		tokens: map[string]string{TokenID: TokenSecret}, passwords: map[string]string{RootUser: RootPassword},
		tickets: map[string]ticket{}, acls: map[string]map[string]acl{},
	}
	s.tasks, s.tasksByVMID = map[string]*task{}, map[int][]*task{}
	s.importTable = importTable{importFiles: map[fileKey]importFile{}, importStorages: map[string]bool{}, imageChecksums: map[string]string{}}
	s.guestFiles = map[guestFile]string{{AllGuests, CloudInitResult}: `{"v1": {"datasource": "DataSourceNoCloud", "errors": []}}`}

	guestACLPath, agentPrivilege := "/vms", "VM.GuestAgent.Audit"
	if s.opts.PoolScoped {
		guestACLPath = "/pool/" + Pool
	}
	if s.opts.Dialect == PVE8 {
		agentPrivilege = "VM.Monitor"
	}
	s.GrantPrivileges(TokenID, guestACLPath, "VM.Audit", "VM.Allocate", "VM.PowerMgmt", "VM.Config.Options", "VM.Config.CPU",
		"VM.Config.Memory", "VM.Config.Disk", "VM.Config.Network", "VM.Config.Cloudinit", "VM.Config.HWType", agentPrivilege)
	if s.opts.Dialect != PVE8 {
		s.GrantPrivileges(TokenID, guestACLPath, "VM.GuestAgent.FileRead")
	}
	s.AllowImports(ImportStorage)
	s.GrantPrivileges(TokenID, "/nodes", "Sys.AccessNetwork")
	s.GrantPrivileges(TokenID, "/storage/"+LocalStorage, "Datastore.AllocateSpace")
	s.GrantPrivileges(TokenID, "/storage/"+SharedStorage, "Datastore.AllocateSpace")
	s.GrantPrivileges(TokenID, "/storage/"+templateStorage, "Datastore.Audit")
	s.GrantPrivileges(TokenID, formatBridgePath(Bridge), "SDN.Use")
	s.setACL(TokenID, "/", acl{privileges: []string{"Sys.Audit"}})

	s.AddGuest(Guest{VMID: VMTemplate, Kind: QEMU, Config: Config{"template": "1", "name": "debian-13"}})
	s.AddGuest(Guest{VMID: CTTemplate, Kind: LXC, Config: Config{"template": "1", "hostname": "debian-13"}})
}

// newDefaultConfig returns AddGuest's default config.
func (s *Server) newDefaultConfig(kind Kind, vmid int, template bool) Config {
	storage, disk := LocalStorage, formatVolumeName("vm", vmid, 0)
	if template {
		disk = formatVolumeName("base", vmid, 0)
		if s.opts.SharedTemplates {
			storage = SharedStorage
		}
	}
	if kind == LXC {
		return Config{
			"arch": "amd64", "ostype": "debian", "hostname": formatDefaultName(LXC, vmid), "cores": "1", "memory": "512", "swap": "512",
			"unprivileged": "1", "rootfs": storage + ":" + disk + ",size=4G", "net0": "name=eth0,bridge=" + Bridge + ",ip=dhcp",
		}
	}
	return Config{
		"agent": "1", "boot": "order=scsi0", "ostype": "l26", "cores": "1", "sockets": "1", "memory": "2048",
		"scsihw": "virtio-scsi-single", "scsi0": storage + ":" + disk + ",size=8G",
		"ide2": storage + ":" + formatCloudInitName(vmid) + ",media=cdrom", "net0": "virtio,bridge=" + Bridge,
		"vmgenid": newUUID(), "smbios1": "uuid=" + newUUID(), "meta": "creation-qemu=9.2.0,ctime=1750000000",
	}
}
