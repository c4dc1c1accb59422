package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// A upid identifies a task, and the node that runs it.
type upid string

var upidText = regexp.MustCompile(`^UPID:([A-Za-z0-9-]+):(?:[[:xdigit:]]{8,9}:){3}([a-z]+):[^:\s]*:[^:\s\pC]+:$`)

// parseField returns "" if the UPID is malformed.
func (u upid) parseField(index int) string {
	if fields := upidText.FindStringSubmatch(string(u)); fields != nil {
		return fields[index]
	}
	return ""
}

func (u upid) node() string     { return u.parseField(1) }
func (u upid) taskType() string { return u.parseField(2) }

// parseHexField reads one of the numbers of a well-formed UPID.
func (u upid) parseHexField(index int) int64 {
	n, _ := strconv.ParseInt(strings.Split(string(u), ":")[index], 16, 64)
	return n
}

func (u upid) startTicks() int64 { return u.parseHexField(3) }
func (u upid) startTime() int64  { return u.parseHexField(4) }

// startedBefore orders two tasks that one node started in the same second. u must be well-formed.
func (u upid) startedBefore(other upid) bool {
	return u.node() == other.node() && u.startTime() == other.startTime() && u.startTicks() < other.startTicks()
}

func (u upid) formatPath(suffix string) string {
	return formatNodePath(u.node(), "/tasks/"+url.PathEscape(string(u))+suffix)
}

func parseUPID(operation string, data json.RawMessage) (u upid, err error) {
	if json.Unmarshal(data, &u) != nil || u.node() == "" {
		return "", newBadResponseError(operation)
	}
	return u, nil
}

// A task is a row of a task list, or a task's status.
type task struct {
	UPID    upid   `json:"upid"`
	ID      string `json:"id"`
	Started number `json:"starttime"`
	Ended   number `json:"endtime"`
	Status  string `json:"status"`
	Exit    string `json:"exitstatus"`
}

func (t task) isRunning() bool    { return strings.EqualFold(t.Status, "running") }
func (t task) hasSucceeded() bool { return t.Exit == "OK" || strings.HasPrefix(t.Exit, "WARNINGS:") }

func (t task) hasFailed() bool { return t.Exit != "" && !t.hasSucceeded() }

// wasKilled reports whether a task's worker ended with no cleanup. Its log then lacks the final line.
func (a *api) wasKilled(ctx context.Context, t task) bool {
	if !t.hasFailed() {
		return false
	}
	if t.Exit == "unexpected status" {
		return true
	}
	lines, err := a.readTaskLog(ctx, t.UPID, maxLogLines)
	return err == nil && len(lines) < maxLogLines && !slices.ContainsFunc(lines, isFinalLogLine)
}

func isFinalLogLine(line string) bool { return strings.HasPrefix(line, "TASK ") }

func (a *api) readTask(ctx context.Context, u upid) (task, error) {
	operation := "reading the task " + string(u)
	t, err := getJSON[task](ctx, a, operation, u.formatPath("/status"))
	if err == nil && !t.isRunning() && t.Exit == "" {
		err = newBadResponseError(operation)
	}
	t.UPID = u
	return t, err
}

// readTaskLog returns the first lines of a task's log.
func (a *api) readTaskLog(ctx context.Context, u upid, limit int) ([]string, error) {
	rows, err := getJSON[[]struct {
		Text string `json:"t"`
	}](ctx, a, "reading the log of the task "+string(u), u.formatPath("/log?limit="+strconv.Itoa(limit)))
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = row.Text
	}
	return lines, err
}

func (a *api) newTaskError(operation string, u upid, t task) error {
	return &requestError{operation: operation, rawText: t.Exit, text: a.sanitizeText(t.Exit), advice: "see the task " + string(u)}
}

// listActiveTasks lists a node's running tasks, if they are visible to the caller.
func (a *api) listActiveTasks(ctx context.Context, node, filter string) ([]task, error) {
	listed, err := getJSON[[]task](ctx, a, "listing the tasks of "+node, formatNodePath(node, "/tasks?source=active&limit=1000"+filter))
	var running []task
	for _, t := range listed {
		if t.UPID.node() != "" && (t.isRunning() || t.Status == "") {
			running = append(running, t)
		}
	}
	return running, err
}

// listTaskHistory lists a node's tasks, running or ended, that started at the Unix time since or later.
func (a *api) listTaskHistory(ctx context.Context, node string, since int64, filter string) ([]task, error) {
	path := formatNodePath(node, fmt.Sprintf("/tasks?source=all&limit=1000&since=%d%s", since, filter))
	tasks, err := getJSON[[]task](ctx, a, "listing the tasks of "+node, path)
	for i := range tasks {
		tasks[i].Exit = tasks[i].Status // a list has no exitstatus
	}
	return slices.DeleteFunc(tasks, func(t task) bool { return t.UPID.node() == "" }), err
}

// waitForTask returns the error that a task ends with. If the task cannot be read the error is transient,
// and the next observation of the guest determines the outcome.
func (a *api) waitForTask(ctx context.Context, operation string, u upid) error {
	var polledTask task
	failureCount := 0
	err := pollUntilDone(ctx, fmt.Sprintf("%s (%s)", operation, u), func() (done bool, err error) {
		if polledTask, err = a.readTask(ctx, u); err == nil {
			failureCount = 0
			return !polledTask.isRunning(), nil
		}
		if failureCount++; failureCount < 3 {
			return false, nil
		}
		return false, markTransient(err)
	})
	switch {
	case err != nil || polledTask.hasSucceeded():
		return err
	case a.wasKilled(ctx, polledTask):
		return engine.MarkTransient(a.newTaskError(operation, u, polledTask))
	}
	return a.newTaskError(operation, u, polledTask)
}

// pollUntilDone repeats check until it is done or fails. When ctx ends, the error names the operation.
func pollUntilDone(ctx context.Context, operation string, check func() (done bool, err error)) error {
	errUnfinished := errors.New("unfinished")
	_, err := backoff.Retry(ctx, func() (bool, error) {
		done, err := check()
		if err == nil && !done {
			return false, errUnfinished
		}
		return done, backoff.Permanent(err)
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(engine.NewPollBackoff(time.Second)))
	if err != nil && ctx.Err() != nil {
		return engine.NewBusyError("still %s", operation)
	}
	return err
}
