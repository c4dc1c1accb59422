package proxmoxsim

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

// errKilled terminates a worker immediately, with no cleanup.
var errKilled = errors.New("unexpected status")

type taskTable struct {
	tasks                   map[string]*task // by UPID
	tasksByVMID             map[int][]*task
	pidCount                int
	pendingForkFailureCount int
}

type task struct {
	upid, node, user, taskType, id string
	pid, taskVMID                  int
	started, ended                 time.Time
	exit                           string // empty while it runs
	log                            []string
	aborted                        chan struct{}
}

// A worker runs a task.
type worker struct {
	*task
	server       *Server
	vmid         int // the guest that it acts on, or creates
	warningCount int
}

// FailNextFork fails the next request for a task with 500 "got no worker
// upid". A VMID that the request has reserved remains reserved.
func (s *Server) FailNextFork() { s.withLock(func() { s.pendingForkFailureCount++ }) }

// forkTask starts a task, listed under the VMID in the request, and returns its UPID.
func (s *Server) forkTask(c *call, taskType string, run func(*worker) error) (any, error) {
	return s.forkTaskWithID(c, taskType, strconv.Itoa(c.vmid), run)
}

func (s *Server) forkTaskWithID(c *call, taskType, id string, run func(*worker) error) (any, error) {
	if s.pendingForkFailureCount > 0 {
		s.pendingForkFailureCount--
		return nil, newServerError("got no worker upid - start worker failed")
	}
	s.pidCount++
	t := &task{node: c.node, user: c.user, taskType: taskType, id: id, pid: s.pidCount, taskVMID: c.vmid, started: time.Now(), aborted: make(chan struct{})}
	t.upid = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", t.node, t.pid, t.pstart(), t.started.Unix(), taskType, id, t.user)
	s.tasks[t.upid] = t
	s.tasksByVMID[t.taskVMID] = append(s.tasksByVMID[t.taskVMID], t)
	c.record.UPID = t.upid
	cloneCount := boolToInt(taskType == "qmclone" || taskType == "vzclone")
	s.counts.ClonesInProgress += cloneCount
	s.counts.PeakClones = max(s.counts.PeakClones, s.counts.ClonesInProgress)

	w := &worker{task: t, server: s, vmid: c.record.VMID}
	s.spawnGoroutine(func() {
		s.sleep(s.opts.TaskTime, w.aborted)
		w.finishTask(run(w))
		s.counts.ClonesInProgress -= cloneCount
	})
	return t.upid, nil
}

// pstart simulates the process's start time, in ticks since boot.
func (t *task) pstart() int { return 0x08D50000 + t.pid }

func (w *worker) finishTask(err error) {
	w.ended = time.Now()
	switch {
	case errors.Is(err, errKilled):
		w.exit = w.server.rewordText(errKilled.Error())
		return
	case err != nil:
		w.exit = w.server.rewordText(getFirstLine(err.Error()))
		w.logf("TASK ERROR: %s", w.exit)
		return
	case w.warningCount > 0:
		w.exit = fmt.Sprintf("WARNINGS: %d", w.warningCount)
	default:
		w.exit = "OK"
	}
	w.logf("TASK %s", w.exit)
}

func (w *worker) logf(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf(format, args...))
}

func (w *worker) logWarning(text string) {
	w.warningCount++
	w.logf("WARN: %s", w.server.rewordText(text))
}

// simulateWork waits for d, and fails if the task is aborted meanwhile.
func (w *worker) simulateWork(d time.Duration) error {
	w.server.sleep(d, w.aborted)
	return w.checkInterrupted()
}

func (w *worker) checkInterrupted() error {
	switch {
	case isClosed(w.server.closed):
		return errKilled
	case isClosed(w.aborted):
		return newServerError("interrupted by signal")
	}
	return nil
}

// cleanUpOnError runs cleanup unless the worker was killed, and prefixes the cause.
func cleanUpOnError(err error, prefix string, cleanup func()) error {
	if err == nil || errors.Is(err, errKilled) {
		return err
	}
	cleanup()
	return fmt.Errorf("%s%w", prefix, err)
}
