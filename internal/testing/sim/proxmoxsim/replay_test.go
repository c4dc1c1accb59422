package proxmoxsim_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/observed"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// A case's name starts with the dialect.
var allowedDifferences = []observed.AllowedDifference{
	{Cases: "8 .*", Fields: "body.message", Reason: "dialect 8 is a release before 8.4, with no message in its errors"},
	{
		Cases: "8 ct address", Fields: "data[].hardware-address data[].ip-addresses",
		Reason: "dialect 8 is a release before 8.4, where a client has only hwaddr and inet",
	},
	{
		Cases: "8 vm task log|. ct task log", Fields: "data",
		Reason: "the line names a file on the recorded server's directory storage",
	},
	{Cases: ". login", Fields: "data.cap", Reason: "only the web interface reads it"},
	{Cases: ". GET /nodes", Fields: "data[].level data[].ssl_fingerprint", Reason: "the client does not read them"},
	{Cases: ". GET /cluster/status", Fields: "data[].level", Reason: "the client does not read it"},
	{
		Cases:  ". GET /nodes/pve1/certificates/info",
		Fields: "data[].issuer data[].public-key-bits data[].public-key-type data[].san",
		Reason: "the client reads only filename and fingerprint",
	},
	{
		Cases: "8 ct listed at once",
		Fields: `data[].cpu data[].disk data[].diskread data[].diskwrite data[].maxcpu data[].maxdisk data[].maxmem
			data[].mem data[].netin data[].netout data[].uptime`,
		Reason: "the client reads no usage statistics",
	},
}

// An exchange is a recorded request and its response. It has one of Response, Shape, Selected and Task.
type exchange struct {
	Case       string         `json:"case"`
	Method     string         `json:"method"`
	Path       string         `json:"path"`
	Body       map[string]any `json:"body"`
	Credential string         `json:"credential"`
	Status     int            `json:"status"`
	Reason     string         `json:"reason"`
	Response   any            `json:"reply"`
	Shape      any            `json:"shape"`
	Selected   any            `json:"selected"`
	Task       map[string]any `json:"task"`
}

func TestDialects_MatchRecordings(t *testing.T) {
	t.Parallel()
	var differences []observed.Difference
	for _, dialect := range []proxmoxsim.Dialect{proxmoxsim.PVE8, proxmoxsim.PVE9} {
		exchanges := observed.LoadRecording[exchange](t, fmt.Sprintf("proxmox-%s.jsonl", dialect))
		r := &replay{client: startSimulator(t, proxmoxsim.Options{Dialect: dialect, Standalone: true, StatsInterval: time.Hour})}
		// The recorded server's token lacked these privileges, and its template had these options.
		r.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.Config.HWType", "VM.GuestAgent.FileRead")
		r.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"agent": "", "cores": "", "sockets": "", "ostype": "", "kvm": "0"})
		for _, e := range exchanges {
			name := fmt.Sprintf("%s %s", dialect, e.Case)
			if name == "8 ct listed at once" {
				r.PushStats() // The recorded row already has statistics.
			}
			recorded, simulated := r.replayExchange(e)
			differences = append(differences, observed.CompareFields(name, recorded, simulated)...)
		}
	}
	observed.CheckDifferences(t, differences, allowedDifferences)
}

type replay struct {
	*client
	upid string // the latest task
	vmid any    // the latest guest that a request specified
}

func (r *replay) setCredential(e exchange) {
	r.useToken(proxmoxsim.TokenID, proxmoxsim.TokenSecret)
	switch {
	case e.Credential == "":
	case e.Credential == "none":
		r.header = http.Header{}
	case e.Case == "bad secret":
		r.useToken(proxmoxsim.TokenID, "wrong")
	case e.Case == "unknown token":
		r.useToken("nobody@pve!none", proxmoxsim.TokenSecret)
	case e.Case == "bad ticket":
		r.header = http.Header{"Cookie": {"PVEAuthCookie=wrong"}}
	case e.Case == "no csrf":
		r.loginAsRoot()
		r.header.Del("CSRFPreventionToken")
	default:
		r.t.Fatalf("%s: unknown credential for this case", e.Case)
	}
}

// formatRequest adds the values that the recording omits.
func (r *replay) formatRequest(e exchange) string {
	form := url.Values{}
	for name, value := range e.Body {
		if number, isNumber := value.(float64); isNumber {
			value = int64(number)
		}
		form.Set(name, fmt.Sprint(value))
		if name == "newid" || name == "vmid" {
			r.vmid = fmt.Sprint(value)
		}
	}
	if e.Case == "login" {
		form.Set("password", proxmoxsim.RootPassword)
	}
	path := strings.NewReplacer("{upid}", url.PathEscape(r.upid),
		"UPID:qmclone:", "UPID:pve1:00000001:00000001:00000001:qmclone:").Replace(e.Path)
	return e.Method + " " + path + " " + form.Encode()
}

func (r *replay) replayExchange(e exchange) (recorded, simulated observed.Fields) {
	r.setCredential(e)
	status, text := r.send(r.formatRequest(e))
	var body any = text
	var result any
	if fields := map[string]any{}; json.Unmarshal([]byte(text), &fields) == nil {
		body, result = fields, fields["data"]
	}
	recorded, simulated = observed.Fields{}, observed.Fields{}
	addField := func(path string, expected, actual any) {
		recorded.Add(path, expected)
		simulated.Add(path, actual)
	}
	addField("status", fmt.Sprint(e.Status, " ", e.Reason), status)
	switch {
	case e.Task != nil:
		addField("task", e.Task, selectFields(r.finishTask(result), e.Task))
	case e.Shape != nil:
		addField("data", e.Shape, describeShape(result))
	case e.Selected != nil:
		addField("data", e.Selected, r.selectRecordedFields(e, result))
	default:
		addField("body", e.Response, body)
	}
	return recorded, simulated
}

// finishTask returns the last status of the task that a response names, if any.
func (r *replay) finishTask(result any) map[string]any {
	upid, isTask := result.(string)
	if !isTask {
		return nil
	}
	r.upid = upid
	r.WaitUntilIdle()
	return r.getObject("GET " + formatTaskPath(upid) + "/status")
}

// selectRecordedFields returns the part of a response that was recorded.
func (r *replay) selectRecordedFields(e exchange, result any) any {
	rows, _ := result.([]any)
	fields, _ := result.(map[string]any)
	switch expected := e.Selected.(type) {
	case map[string]any:
		return selectFields(fields, expected)
	case []any:
		return describeShape(slices.DeleteFunc(rows, func(row any) bool { return fmt.Sprint(getField(row, "vmid")) != r.vmid }))
	case string:
		if len(rows) > 0 {
			return fmt.Sprintf("%.44s", getField(rows[0], "t")) // The recording truncates a log line here.
		}
	}
	return result
}

func getField(row any, name string) any {
	fields, _ := row.(map[string]any)
	return fields[name]
}

func selectFields(source, keys map[string]any) map[string]any {
	selected := map[string]any{}
	for key := range keys {
		selected[key] = source[key]
	}
	return selected
}

// describeShape replaces each leaf with its type, as the recording writes it.
func describeShape(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			value[key] = describeShape(item)
		}
	case []any:
		for i, item := range value {
			value[i] = describeShape(item)
		}
	case string:
		return "s"
	case float64:
		return "n"
	case nil:
		return "null"
	}
	return value
}
