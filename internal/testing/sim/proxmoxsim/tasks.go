package proxmoxsim

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

// ClearTaskHistory deletes every task from the history, as log rotation eventually does.
// Workers continue to run.
func (s *Server) ClearTaskHistory() {
	s.withLock(func() {
		clear(s.tasks)
		clear(s.tasksByVMID)
	})
}

func (s *Server) findTask(c *call, privilege string) (*task, error) {
	upid := c.params["upid"]
	fields := strings.Split(upid, ":")
	if len(fields) != 9 || fields[0] != "UPID" || fields[8] != "" {
		return nil, newParamError("upid", "unable to parse worker upid")
	}
	t := s.tasks[upid]
	if t == nil || t.node != c.node {
		return nil, newParamError("upid", "no such task")
	}
	if !isTaskOwner(c, t.user) {
		if err := s.requirePrivilege(c, "/nodes/"+c.node, privilege); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// isTaskOwner reports whether the caller started a task, or is the user whose token did.
func isTaskOwner(c *call, owner string) bool {
	return owner == c.user || strings.HasPrefix(owner, c.user+"!")
}

func (t *task) toRow() object {
	user, token, isToken := strings.Cut(t.user, "!")
	row := object{
		"upid": t.upid, "node": t.node, "pid": t.pid, "pstart": t.pstart(), "starttime": t.started.Unix(),
		"type": t.taskType, "id": t.id, "user": user,
	}
	if isToken {
		row["tokenid"] = token
	}
	return row
}

func (s *Server) getTaskStatus(c *call) (any, error) {
	t, err := s.findTask(c, "Sys.Audit")
	if err != nil {
		return nil, err
	}
	row := t.toRow()
	if row["status"] = "running"; t.exit != "" {
		row["status"], row["exitstatus"] = "stopped", t.exit
	}
	return row, nil
}

func (s *Server) getTaskLog(c *call) (any, error) {
	t, err := s.findTask(c, "Sys.Audit")
	if err != nil {
		return nil, err
	}
	rows := []object{}
	for i, line := range t.log {
		rows = append(rows, object{"n": i + 1, "t": line})
	}
	return paginateRows(c, rows), nil
}

func (s *Server) abortTask(c *call) (any, error) {
	t, err := s.findTask(c, "Sys.Modify")
	if err == nil && !isClosed(t.aborted) {
		close(t.aborted)
	}
	return nil, err
}

func paginateRows(c *call, rows []object) page {
	start := min(max(c.getInt("start", 0), 0), len(rows))
	count := len(rows) - start
	if limit := c.getInt("limit", 50); limit > 0 {
		count = min(count, limit)
	}
	return page{rows: rows[start : start+count], total: len(rows)}
}

// listTaskRows lists the tasks that predicate accepts, newest first. A vmid of 0 selects the tasks of every guest.
func (s *Server) listTaskRows(vmid int, predicate func(*task) bool) []object {
	tasks := maps.Values(s.tasks)
	if vmid != 0 {
		tasks = slices.Values(s.tasksByVMID[vmid])
	}
	rows := []object{}
	for _, t := range slices.SortedFunc(tasks, func(a, b *task) int { return b.pid - a.pid }) {
		if !predicate(t) {
			continue
		}
		row := t.toRow()
		if row["status"] = cmp.Or(t.exit, "RUNNING"); t.exit != "" {
			row["endtime"] = t.ended.Unix()
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *Server) listTasks(c *call) (any, error) {
	canAudit, source := s.hasPrivilege(c, "/nodes/"+c.node, "Sys.Audit"), cmp.Or(c.params["source"], "archive")
	return paginateRows(c, s.listTaskRows(c.vmid, func(t *task) bool {
		started := int(t.started.Unix())
		return t.node == c.node && (canAudit || isTaskOwner(c, t.user)) &&
			(source == "all" || (source == "active") == (t.exit == "")) &&
			cmp.Or(c.params["typefilter"], t.taskType) == t.taskType &&
			strings.Contains(t.user, c.params["userfilter"]) && (!c.isFlagSet("errors") || t.exit != "OK") &&
			started >= c.getInt("since", 0) && started <= c.getInt("until", math.MaxInt)
	})), nil
}

func (s *Server) listClusterTasks(c *call) (any, error) {
	canAudit, isToken := s.hasPrivilege(c, "/", "Sys.Audit"), strings.Contains(c.user, "!")
	return s.listTaskRows(0, func(t *task) bool { return canAudit || !isToken && isTaskOwner(c, t.user) }), nil
}
