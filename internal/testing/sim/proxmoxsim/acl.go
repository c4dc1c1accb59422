package proxmoxsim

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

type access struct {
	tokens    map[string]string
	passwords map[string]string
	tickets   map[string]ticket
	acls      map[string]map[string]acl // by path, then by user or token
	// registeredTags need Sys.Modify on / to be added to a guest or removed from it.
	registeredTags []string
	// allowedTags, unless nil, are the only other tags that do not need Sys.Modify.
	allowedTags []string
}

// An acl without privileges is the NoAccess role.
type acl struct {
	privileges []string
	propagate  bool
}

var rootPrivileges = strings.Fields(`Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit Pool.Allocate Pool.Audit
	SDN.Use Sys.AccessNetwork Sys.Audit Sys.Modify VM.Allocate VM.Audit VM.Clone VM.PowerMgmt VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit
	VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options`)

func formatVMPath(vmid int) string          { return "/vms/" + strconv.Itoa(vmid) }
func formatBridgePath(bridge string) string { return "/sdn/zones/localnetwork/" + bridge }

// GrantPrivileges adds privileges to the ACL of a user or token at path, and sets it to
// propagate. As on Proxmox, an ACL replaces the privileges that its path inherits.
func (s *Server) GrantPrivileges(id, path string, privileges ...string) {
	s.withLock(func() {
		s.setACL(id, path, acl{privileges: slices.Concat(s.acls[path][id].privileges, privileges), propagate: true})
	})
}

// RevokePrivileges removes privileges from the ACL at path. With none, it deletes that ACL.
func (s *Server) RevokePrivileges(id, path string, privileges ...string) {
	s.withLock(func() {
		entry := s.acls[path][id]
		entry.privileges = slices.DeleteFunc(entry.privileges, func(p string) bool { return slices.Contains(privileges, p) })
		if len(privileges) == 0 || len(entry.privileges) == 0 {
			delete(s.acls[path], id)
		} else {
			s.setACL(id, path, entry)
		}
	})
}

// HideGuest assigns TokenID the NoAccess role on a VMID, until the guest with that VMID is deleted.
func (s *Server) HideGuest(vmid int) {
	s.withLock(func() { s.setACL(TokenID, formatVMPath(vmid), acl{propagate: true}) })
}

func (s *Server) setACL(id, path string, entry acl) {
	if s.acls[path] == nil {
		s.acls[path] = map[string]acl{}
	}
	s.acls[path][id] = entry
}

// resolvePrivileges maps each privilege that id has at a path to its propagate flag.
func (s *Server) resolvePrivileges(id, aclPath string) map[string]int {
	entry, found := s.acls[aclPath][id]
	for parent := aclPath; !found && len(parent) > 1; {
		parent = path.Dir(parent)
		if inherited := s.acls[parent][id]; inherited.propagate {
			entry, found = inherited, true
		}
	}
	if id == RootUser {
		entry = acl{privileges: append(s.listAgentPrivileges(), rootPrivileges...), propagate: true}
	}
	granted := map[string]int{}
	if found && len(entry.privileges) == 0 {
		return granted
	}
	if vmid, err := strconv.Atoi(strings.TrimPrefix(aclPath, "/vms/")); err == nil {
		if g := s.replica()[vmid]; g != nil && g.Pool != "" {
			for privilege := range s.resolvePrivileges(id, "/pool/"+g.Pool) {
				granted[privilege] = 0
			}
		}
	}
	for _, privilege := range entry.privileges {
		granted[privilege] = boolToInt(entry.propagate)
	}
	return granted
}

// hasPrivilege reports whether the caller has any of the privileges.
func (s *Server) hasPrivilege(c *call, path string, anyOf ...string) bool {
	granted := s.resolvePrivileges(c.user, path)
	return slices.ContainsFunc(anyOf, func(privilege string) bool {
		_, found := granted[privilege]
		return found
	})
}

func (s *Server) requirePrivilege(c *call, path string, anyOf ...string) error {
	if s.hasPrivilege(c, path, anyOf...) {
		return nil
	}
	return newForbiddenError(path + ", " + strings.Join(anyOf, "|"))
}

// requireGuestPrivilege also accepts privileges on the pool that a new guest is to join.
func (s *Server) requireGuestPrivilege(c *call, vmid int, anyOf ...string) error {
	if pool := c.params["pool"]; pool != "" && s.hasPrivilege(c, "/pool/"+pool, anyOf...) {
		return nil
	}
	return s.requirePrivilege(c, formatVMPath(vmid), anyOf...)
}

// requireBridges requires SDN.Use on every bridge in config.
func (s *Server) requireBridges(c *call, config Config) error {
	for key, value := range config {
		if options := parseProperties(value); nicKey.MatchString(key) && options["bridge"] != "" {
			if err := s.requirePrivilege(c, path.Join(formatBridgePath(options["bridge"]), options["tag"]), "SDN.Use"); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Server) listAgentPrivileges() []string {
	if s.opts.Dialect == PVE8 {
		return []string{"VM.Monitor"}
	}
	return []string{"VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"}
}

func newGuestAuthorizer(anyOf ...string) authorizer {
	return func(s *Server, c *call) error { return s.requirePrivilege(c, "/vms/"+c.params["vmid"], anyOf...) }
}

func authorizeAgent(s *Server, c *call) error {
	return newGuestAuthorizer(s.listAgentPrivileges()...)(s, c)
}

func authorizeClusterAudit(s *Server, c *call) error { return s.requirePrivilege(c, "/", "Sys.Audit") }

func authorizePool(s *Server, c *call) error {
	return s.requirePrivilege(c, "/pool/"+c.params["poolid"], "Pool.Allocate")
}

func authorizeClone(s *Server, c *call) error {
	if err := newGuestAuthorizer("VM.Clone")(s, c); err != nil {
		return err
	}
	return s.authorizeNewGuest(c, c.getInt("newid", 0))
}

func (s *Server) authorizeNewGuest(c *call, vmid int) error {
	if s.requireGuestPrivilege(c, vmid, "VM.Allocate") != nil {
		return newForbiddenError("")
	}
	return nil
}

func checkSkipLock(c *call) error {
	if c.isFlagSet("skiplock") && c.user != RootUser {
		return newParamError("skiplock", "Only root may use this option.")
	}
	return nil
}

func (s *Server) listPermissions(c *call) (any, error) {
	id := cmp.Or(c.params["userid"], c.user)
	if id != c.user {
		if err := s.requirePrivilege(c, "/access", "Sys.Audit"); err != nil {
			return nil, err
		}
	}
	if aclPath := c.params["path"]; aclPath != "" {
		return object{aclPath: s.resolvePrivileges(id, path.Clean(aclPath))}, nil
	}
	permissions := object{}
	for _, aclPath := range slices.AppendSeq([]string{"/", "/access", "/nodes", "/pool", "/sdn", "/storage", "/vms"}, maps.Keys(s.acls)) {
		if granted := s.resolvePrivileges(id, aclPath); len(granted) > 0 {
			permissions[aclPath] = granted
		}
	}
	return permissions, nil
}
