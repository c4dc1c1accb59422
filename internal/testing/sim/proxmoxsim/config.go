package proxmoxsim

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/schema"
)

var (
	// controlParams are the parameters that control a request and are never stored.
	controlParams = strings.Fields(`node vmid digest delete revert force skiplock background_delay ostemplate pool storage
		start password ssh-public-keys restore unique bwlimit ignore-unpack-errors ha-managed`)
	// numericOptions are returned as JSON numbers. So is a container's memory, but not a VM's.
	numericOptions = strings.Fields(`acpi autostart balloon ciupgrade console cores cpuunits debug freeze kvm localtime numa
		onboot protection reboot shares smp sockets swap tablet template tty unprivileged vcpus`)
	// restartOptions remain pending on a running VM.
	restartOptions = strings.Fields("cores sockets cpu memory")

	// vmOptionPrivileges maps privileges, of which any is sufficient, to the options
	// that they authorize. Only root@pam sets the others.
	vmOptionPrivileges = map[string]string{
		"VM.Config.Options":                     "agent autostart bios description keyboard localtime name onboot ostype protection reboot startup tags template",
		"VM.Config.CPU":                         "cores cpu cpulimit cpuunits numa smp sockets vcpus",
		"VM.Config.Memory":                      "balloon memory shares",
		"VM.Config.Disk":                        "boot bootdisk efidisk ide sata scsi tpmstate unused virtio",
		"VM.Config.Network":                     "net",
		"VM.Config.HWType":                      "acpi audio hotplug kvm machine scsihw serial smbios tablet vga watchdog",
		"VM.Config.Cloudinit VM.Config.Network": "cicustom cipassword citype ciupgrade ciuser ipconfig nameserver searchdomain sshkeys",
	}
	// ctOptionPrivileges is the equivalent for containers, where unlisted options need VM.Config.Options.
	ctOptionPrivileges = map[string]string{
		"VM.Config.CPU":     "cores cpulimit cpuunits",
		"VM.Config.Memory":  "memory swap",
		"VM.Config.Disk":    "mp rootfs unused",
		"VM.Config.Network": "hostname nameserver net searchdomain",
		"VM.Allocate":       "features",
	}
)

// listOptions returns the options that a request sets. A deleted option has an empty value.
func (c *call) listOptions() Config {
	options := Config(maps.Clone(c.params))
	maps.DeleteFunc(options, func(key, _ string) bool { return slices.Contains(controlParams, key) })
	for _, key := range schema.SplitList(c.params["delete"]) {
		options[key] = ""
	}
	return options
}

func listOptionPrivileges(kind Kind, key string) []string {
	table := vmOptionPrivileges
	if kind == LXC {
		table = ctOptionPrivileges
	}
	for privileges, keys := range table {
		if slices.Contains(strings.Fields(keys), strings.TrimRight(key, "0123456789")) {
			return strings.Fields(privileges)
		}
	}
	return strings.Fields(kind.selectValue("", "VM.Config.Options"))
}

func (s *Server) authorizeOptions(c *call, options Config, unprivileged bool) error {
	if c.user == RootUser {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		var err error
		switch privileges := listOptionPrivileges(c.kind, key); {
		case len(privileges) == 0:
			err = newServerError("only root can set '%s' config", key)
		case key == "tags":
			// The pool of a new guest grants no privilege here.
			err = cmp.Or(s.requirePrivilege(c, formatVMPath(c.vmid), privileges...), s.authorizeTags(c, options[key]))
		case key == "features":
			err = cmp.Or(authorizeFeatures(options[key], unprivileged), s.requireGuestPrivilege(c, c.vmid, privileges...))
		case s.opts.Dialect == PVE93 && slices.Contains(privileges, "VM.Config.Cloudinit") && key != "nameserver" && key != "searchdomain":
			err = cmp.Or(s.requireGuestPrivilege(c, c.vmid, "VM.Config.Cloudinit"), s.authorizeSnippets(c, key, options[key]))
		default:
			err = s.requireGuestPrivilege(c, c.vmid, privileges...)
		}
		if err != nil {
			return err
		}
	}
	return s.requireBridges(c, options)
}

func (s *Server) authorizeSnippets(c *call, key, value string) error {
	for _, volume := range parseProperties(value) {
		if storage, _, _ := strings.Cut(volume, ":"); key == "cicustom" && !s.hasPrivilege(c, "/storage/"+storage, "Datastore.Allocate") {
			if err := s.requirePrivilege(c, "/storage/"+storage, "Datastore.AllocateSpace"); err != nil {
				return err
			}
		}
	}
	return nil
}

// AllowOnlyTags sets the datacenter's tag policy to a list: any other tag needs Sys.Modify on /.
func (s *Server) AllowOnlyTags(tags ...string) {
	s.withLock(func() { s.allowedTags = append([]string{}, tags...) })
}

// RegisterTags sets the datacenter's tag policy: only Sys.Modify on / adds or removes these tags.
func (s *Server) RegisterTags(tags ...string) { s.withLock(func() { s.registeredTags = tags }) }

func (s *Server) authorizeTags(c *call, list string) error {
	var current []string
	if g := s.replica()[c.vmid]; g != nil {
		current = schema.SplitList(g.Config["tags"])
	}
	requested := schema.SplitList(list)
	for _, tag := range slices.Concat(current, requested) {
		isRestricted := slices.Contains(s.registeredTags, tag) || s.allowedTags != nil && !slices.Contains(s.allowedTags, tag)
		if isRestricted && slices.Contains(current, tag) != slices.Contains(requested, tag) && !s.hasPrivilege(c, "/", "Sys.Modify") {
			return newForbiddenError("/, Sys.Modify for modifying tag '" + tag + "'")
		}
	}
	return nil
}

func authorizeFeatures(features string, unprivileged bool) error {
	if !unprivileged {
		return newForbiddenError("changing feature flags for privileged container is only allowed for root@pam")
	}
	for key := range parseProperties(features) {
		if key != "nesting" {
			return newForbiddenError("changing feature flags (except nesting) is only allowed for root@pam")
		}
	}
	return nil
}

func (s *Server) getConfig(c *call) (any, error) {
	g, err := s.findGuest(c)
	if err != nil {
		return nil, err
	}
	if name := c.params["snapshot"]; name != "" {
		return nil, newServerError("snapshot '%s' does not exist", name)
	}
	config := object{"digest": g.digest()}
	for key, value := range g.Config {
		if liveValue, pending := g.live[key]; pending && c.isFlagSet("current") {
			value = liveValue
		}
		number, err := strconv.Atoi(value)
		switch {
		case key == "cipassword":
			config[key] = "**********"
		case err == nil && (slices.Contains(numericOptions, key) || key == "memory" && g.Kind == LXC):
			config[key] = number
		case value != "":
			config[key] = value
		}
	}
	return config, nil
}

// checkOptions runs the checks that precede acquiring the guest's lock file.
func (s *Server) checkOptions(c *call) error {
	options := c.listOptions()
	if len(options) == 0 {
		return newServerError("no options specified")
	}
	if _, sent := options["unprivileged"]; sent {
		return newServerError("unable to modify read-only option: 'unprivileged'")
	}
	keys, err := url.PathUnescape(options["sshkeys"])
	if err != nil {
		keys = options["sshkeys"]
	}
	g := s.replica()[c.vmid]
	return cmp.Or(checkSkipLock(c), checkSSHKeys(keys), s.authorizeOptions(c, options, g == nil || g.Config["unprivileged"] == "1"))
}

func (s *Server) applyOptions(c *call, g *guest) error {
	digestErr, lockErr := g.checkDigest(c.params["digest"]), g.checkLockUnlessSkipped(c)
	if g.Kind == LXC && lockErr != nil {
		return lockErr
	}
	if err := cmp.Or(digestErr, lockErr); err != nil {
		return err
	}
	options := c.listOptions()
	for _, key := range slices.Sorted(maps.Keys(options)) {
		value, err := s.allocateVolume(c, g, key, options[key])
		if err != nil {
			return err
		}
		if _, pending := g.live[key]; g.Running && g.Kind == QEMU && !pending && slices.Contains(restartOptions, key) {
			g.live[key] = g.Config[key]
		}
		g.setOption(key, value)
	}
	return nil
}

func (s *Server) putConfig(c *call) (any, error) {
	if err := s.checkOptions(c); err != nil {
		return nil, err
	}
	return nil, s.editGuest(c, func(g *guest) error { return s.applyOptions(c, g) })
}

func (s *Server) postConfig(c *call) (any, error) {
	if err := s.checkOptions(c); err != nil {
		return nil, err
	}
	return s.forkEditTask(c, "qmconfig", ConfigForked, func(_ *worker, g *guest) error { return s.applyOptions(c, g) })
}
