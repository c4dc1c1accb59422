package proxmoxsim

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"time"
)

type cluster struct {
	rootCA           *tls.Certificate
	nodes            map[string]*node
	pools            map[string]string // comments, by pool
	guests           map[int]*guest
	stale            map[int]*guest // the entry node's view; nil while it has quorum
	listLost         bool
	corosyncStopped  bool
	incarnationCount int
	fileLocks        map[string]int // by lock file: the count of shared locks, or exclusiveLock
	stats            map[int]stats
	nextPush         time.Time
	agent            Agent
	noDHCP           bool
	guestFiles       map[guestFile]string
	usedVMIDs        map[int]bool

	offlineStorages map[string]bool
	orphans         map[string]int // the VMID in each volume's name, by volume ID
}

type node struct {
	offline     bool
	unlisted    bool // reported offline, whether or not it responds
	usedMemory  int64
	certificate *tls.Certificate
}

// NodeCPUs is the CPU count of every node.
const NodeCPUs = 16

// nodeMemory is every node's total memory, in bytes.
const nodeMemory int64 = 64 << 30

// SetFreeMemory sets how many bytes a node reports as free.
func (s *Server) SetFreeMemory(name string, bytes int64) {
	s.withLock(func() { s.nodes[name].usedMemory = nodeMemory - bytes })
}

// stats are the guest statistics that a node last pushed.
type stats struct {
	name, status string
	template     bool
	pushed       time.Time
}

// statsLifetime is the number of intervals for which a report remains listed after its node goes offline.
const statsLifetime = 30

// SetNodeOnline disconnects or reconnects a node. Its guests remain listed.
func (s *Server) SetNodeOnline(name string, online bool) {
	s.withLock(func() { s.nodes[name].offline = !online })
}

// SetNodeMember removes a node from corosync's membership, or adds it again. The cluster reports it
// offline meanwhile, and still forwards requests to it.
func (s *Server) SetNodeMember(name string, member bool) {
	s.withLock(func() { s.nodes[name].unlisted = !member })
}

func (n *node) isMember() bool { return n != nil && !n.offline && !n.unlisted }

// SetQuorum removes or restores the entry node's quorum. Without it,
// writes fail and reads return the guests as they were when it was lost.
func (s *Server) SetQuorum(quorate bool) {
	s.withLock(func() {
		if quorate {
			s.stale, s.corosyncStopped = nil, false
			return
		}
		snapshot := map[int]*guest{}
		for vmid, g := range s.replica() {
			staleGuest := *g
			staleGuest.Guest = g.copy()
			snapshot[vmid] = &staleGuest
		}
		s.stale = snapshot
	})
}

// StopCorosync is SetQuorum(false), except that /cluster/status continues
// reporting quorum from its cache. SetQuorum(true) reverts it. The stale view lacks the missing
// guests, as if they had been created since.
func (s *Server) StopCorosync(missing ...int) {
	s.SetQuorum(false)
	s.withLock(func() {
		s.corosyncStopped = true
		for _, vmid := range missing {
			delete(s.stale, vmid)
		}
	})
}

// RemoveNode removes a node from the cluster permanently. As after `pvecm delnode`, its guests'
// configs remain, and are listed with no name.
func (s *Server) RemoveNode(name string) {
	s.withLock(func() {
		delete(s.nodes, name)
		for vmid, g := range s.guests {
			if g.Node == name {
				delete(s.stats, vmid)
			}
		}
	})
}

// SetGuestListLost hides all guests from /cluster/nextid and /cluster/resources,
// as when the cluster filesystem does not respond.
func (s *Server) SetGuestListLost(lost bool) { s.withLock(func() { s.listLost = lost }) }

// PushStats updates names and statuses in /cluster/resources.
func (s *Server) PushStats() { s.withLock(s.pushStats) }

func (s *Server) pushStats() {
	s.nextPush = time.Now().Add(s.opts.StatsInterval)
	for _, g := range s.guests {
		if s.nodes[g.Node].isMember() {
			s.stats[g.VMID] = g.collectStats()
		}
	}
}

func (g *guest) collectStats() stats {
	status := "stopped"
	if g.Running {
		status = "running"
	}
	name := cmp.Or(g.Config[g.Kind.nameKey()], formatDefaultName(g.Kind, g.VMID))
	return stats{name: name, status: status, template: g.isTemplate(), pushed: time.Now()}
}

// replica is the entry node's view of the guests.
func (s *Server) replica() map[int]*guest {
	if s.stale != nil {
		return s.stale
	}
	return s.guests
}

func (s *Server) guestList() map[int]*guest {
	if s.listLost {
		return nil
	}
	return s.replica()
}

func (s *Server) checkQuorum() error {
	if s.stale != nil {
		return newServerError("cluster not ready - no quorum?")
	}
	return nil
}

func (s *Server) getVersion(*call) (any, error) {
	version := map[Dialect]string{PVE8: "8.2.4", PVE9: "9.2.11", PVE93: "9.3.1"}[s.opts.Dialect]
	return object{"version": version, "release": version[:3], "repoid": "0000000" + version[:1]}, nil
}

func (s *Server) getClusterStatus(*call) (any, error) {
	var rows []object
	if !s.opts.Standalone {
		rows = append(rows, object{
			"type": "cluster", "id": "cluster", "name": "simulated", "nodes": len(s.nodes), "version": 2,
			"quorate": boolToInt(s.stale == nil || s.corosyncStopped),
		})
	}
	for i, name := range slices.Sorted(maps.Keys(s.nodes)) {
		rows = append(rows, object{
			"type": "node", "id": "node/" + name, "name": name, "nodeid": len(rows),
			"online": boolToInt(s.nodes[name].isMember()), "local": boolToInt(i == 0), "ip": fmt.Sprintf("192.0.2.%d", i+1),
		})
	}
	return rows, nil
}

// getHAStatus queries the cluster filesystem each time, with or without HA.
func (s *Server) getHAStatus(*call) (any, error) {
	status := "OK"
	if s.stale != nil {
		status = "No quorum on node '" + Node1 + "'!"
	}
	return []object{{"id": "quorum", "type": "quorum", "node": Node1, "status": status, "quorate": boolToInt(s.stale == nil)}}, nil
}

func (s *Server) listNodes(c *call) (any, error) { return s.listNodeRows(c), nil }

func (s *Server) listNodeRows(c *call) []object {
	var rows []object
	for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
		status := "online"
		if !s.nodes[name].isMember() {
			status = "offline"
		}
		row := object{"type": "node", "id": "node/" + name, "node": name, "status": status}
		if status == "online" && s.hasPrivilege(c, "/nodes/"+name, "Sys.Audit") {
			row["mem"], row["maxmem"], row["maxcpu"] = s.nodes[name].usedMemory, nodeMemory, NodeCPUs
		}
		rows = append(rows, row)
	}
	return rows
}

// listVisibleGuests returns the guests that the caller may audit, in order.
func (s *Server) listVisibleGuests(c *call, guests map[int]*guest) []*guest {
	var found []*guest
	for _, vmid := range slices.Sorted(maps.Keys(guests)) {
		if s.hasPrivilege(c, formatVMPath(vmid), "VM.Audit") {
			found = append(found, guests[vmid])
		}
	}
	return found
}

func (s *Server) listResources(c *call) (any, error) {
	if time.Now().After(s.nextPush) {
		s.pushStats()
	}
	rows, kind := []object{}, c.params["type"]
	if kind == "" || kind == "vm" {
		for _, g := range s.listVisibleGuests(c, s.guestList()) {
			rows = append(rows, s.newResourceRow(c, g))
		}
	}
	if kind == "" || kind == "node" {
		rows = append(rows, s.listNodeRows(c)...)
	}
	if kind == "" || kind == "storage" {
		rows = append(rows, s.listStorageRows(c)...)
	}
	return rows, nil
}

func (s *Server) newResourceRow(c *call, g *guest) object {
	row := g.toRow()
	row["id"], row["type"], row["node"], row["status"] = fmt.Sprintf("%s/%d", g.Kind, g.VMID), g.Kind, g.Node, "unknown"
	if last, found := s.stats[g.VMID]; found && time.Since(last.pushed) < statsLifetime*s.opts.StatsInterval {
		row["name"], row["status"], row["template"] = last.name, last.status, boolToInt(last.template)
	}
	if g.Pool != "" && s.hasPrivilege(c, "/pool/"+g.Pool, "Pool.Audit") {
		row["pool"] = g.Pool
	}
	return row
}

func (s *Server) listStorageRows(c *call) []object {
	var rows []object
	for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
		for _, storage := range slices.Sorted(maps.Keys(storages)) {
			if s.hasPrivilege(c, "/storage/"+storage, "Datastore.Audit") {
				rows = append(rows, object{
					"type": "storage", "id": "storage/" + name + "/" + storage, "node": name, "storage": storage,
					"shared": boolToInt(storages[storage]), "status": "available",
				})
			}
		}
	}
	return rows
}

// toRow returns the fields that every list reads directly from the config.
func (g *guest) toRow() object {
	row := object{"vmid": g.VMID}
	for _, key := range []string{"lock", "tags"} {
		if value := g.Config[key]; value != "" {
			row[key] = value
		}
	}
	if uid := parseProperties(g.Config["meta"])["uid"]; uid != "" {
		row["uid"] = uid
	}
	return row
}

func (g *guest) toLiveRow() object {
	row, current := g.toRow(), g.collectStats()
	row["name"], row["status"] = current.name, current.status
	if current.template {
		row["template"] = 1
	}
	if g.Kind == LXC {
		row["type"] = LXC
	}
	return row
}

func (s *Server) listGuests(c *call) (any, error) {
	rows := []object{}
	for _, g := range s.listVisibleGuests(c, s.replica()) {
		if g.Node == c.node && g.Kind == c.kind {
			rows = append(rows, g.toLiveRow())
		}
	}
	return rows, nil
}
