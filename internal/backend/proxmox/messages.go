package proxmox

import "regexp"

// These messages are hints, since Proxmox rewords its errors: a match avoids a request, adds a retry or
// improves an error. Without one, the caller uses other evidence, or fails with the server's message.
// Each comment ends with the upstream repositories and files that write the message.
var (
	// noSuchGuest: this node has no such config. pve-guest-common AbstractConfig.pm; qemu-server API2/Qemu.pm.
	noSuchGuest = regexp.MustCompile(`^Configuration file '[^']+' does not exist|^unable to find configuration file for VM`)
	// unknownNode: the node is not in the cluster. pve-common Network.pm; pve-cluster Cluster.pm.
	unknownNode = regexp.MustCompile(`^hostname lookup '|^no such cluster node`)
	// vmidInUse: a guest has the VMID. pve-manager API2/Cluster.pm; pve-guest-common GuestID.pm.
	vmidInUse = regexp.MustCompile(`^VM \d+ already exists|^guest ID \d+ is already in use`)
	// vmidNotAllowed: no guest has the VMID, and the next-id option rejects it. pve-guest-common GuestID.pm.
	vmidNotAllowed = regexp.MustCompile(`guest ID \d+ (was used before|is .* boundary)`)

	// denied: the caller lacks a privilege. pve-common Exception.pm.
	denied = regexp.MustCompile(`^Permission check failed`)

	// retryableText: the cause may resolve. pve-cluster Cluster.pm; pve-common RESTEnvironment.pm, Tools.pm.
	retryableText = regexp.MustCompile(`no quorum\?|got no worker upid|can't lock file .*got timeout|got lock request timeout`)
	// workerMayRun can be raised after the worker has been forked, and before its task is listed.
	// pve-common RESTEnvironment.pm, Tools.pm.
	workerMayRun = regexp.MustCompile(`got no worker upid|start(ing)? worker failed|got timeout`)

	// vmidConflict: another request has the VMID. qemu-server API2/Qemu.pm; pve-cluster Cluster.pm;
	// pve-container API2/LXC.pm; pve-common File.pm, Tools.pm.
	vmidConflict = regexp.MustCompile(`config file already exists|\b(CT|VM) \d+ already exists|` +
		`atomic file '[^']+\.conf' failed: File exists|` +
		`^(unable to create CT \d+ - )?can't lock file '[^']+-\d+\.(conf|lock)' - got timeout`)
	// sourceBusy: another clone has locked the container template. It is checked before the new VMID, so a
	// repeated clone also fails with it. pve-container API2/LXC.pm.
	sourceBusy = regexp.MustCompile(`CT is locked \(disk\)`)
	// volumeExists, unless it is vmidConflict: an earlier guest left a volume with this VMID in its name.
	// pve-storage Plugin.pm, LVMPlugin.pm.
	volumeExists = regexp.MustCompile(`already exists`)
	// lockContention: a create failed, and a retry may succeed. pve-common Tools.pm; pve-cluster Cluster.pm;
	// pve-guest-common AbstractConfig.pm.
	lockContention = regexp.MustCompile(`can't lock file|got lock request timeout|already exists|is locked \(|no quorum\?`)

	// guestChanged: the guest has changed since it was read. qemu-server API2/Qemu.pm; pve-container
	// API2/LXC.pm; pve-guest-common AbstractConfig.pm; pve-common Tools.pm.
	guestChanged = regexp.MustCompile(`\d+ (already|not) running|checksum mismatch|detected modified configuration|` +
		`is locked \(|can't lock file|already at specified size|is running - destroy failed|container is running|` +
		`protection mode enabled`)
	// agentTimeout: the agent accepted a command and did not respond. qemu-server QMPClient.pm.
	agentTimeout = regexp.MustCompile(`got timeout`)
	// volumeNotVisible: network storage does not list a new disk yet. pve-storage Plugin.pm.
	volumeNotVisible = regexp.MustCompile(`(volume|disk image) .*does not exist`)
	// volumeNotRemoved is the warning that a destroy task logs before it continues. qemu-server QemuServer.pm; pve-container LXC.pm.
	volumeNotRemoved = regexp.MustCompile(`Could not remove disk '([^']+)'|failed to delete mountpoint volume (\S+): `)
)
