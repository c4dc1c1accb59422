package daytonasim_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/observed"
)

var allowedDifferences = []observed.AllowedDifference{
	{Cases: "own org, webhooks", Fields: "message", Reason: "the client confirms an organization by the audit route"},
	{Cases: "(get|index|db) keys", Fields: "keys.backupState keys.daemonVersion", Reason: "the client does not read them"},
	{Cases: "(get|db) keys", Fields: "keys.volumes", Reason: "the client mounts no volumes"},
}

// An exchange is a recorded request and its response. It has one of Message, Keys and Result.
type exchange struct {
	Case    string         `json:"case"`
	Method  string         `json:"method"`
	Path    string         `json:"path"`
	Body    map[string]any `json:"body"`
	Status  int            `json:"status"`
	Message string         `json:"message"`
	Keys    []string       `json:"keys"`
	Result  string         `json:"result"`
}

func TestSim_MatchesRecordedResponses(t *testing.T) {
	t.Parallel()
	exchanges := observed.LoadRecording[exchange](t, "daytona-0.190.jsonl")
	// startClient would report the intentionally invalid requests as schema violations.
	sim, err := daytonasim.New(daytonasim.Options{Profile: daytonasim.Legacy})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	c := client{Sim: sim, t: t, token: sim.APIKey()}
	// The recording waited for the runner before these cases, and before no others.
	releases := map[string]func(){"stop again": c.HoldState(daytonasim.Stopping), "gone": c.HoldState(daytonasim.Destroying)}
	var differences []observed.Difference
	for _, e := range exchanges {
		if release := releases[e.Case]; release != nil {
			release()
			c.AdvanceClock(time.Second)
		}
		recorded, simulated := replayExchange(c, e)
		differences = append(differences, observed.CompareFields(e.Case, recorded, simulated)...)
	}
	observed.CheckDifferences(t, differences, allowedDifferences)
}

// buildRequest adds the values that the recording omits, and returns the UUID that it used.
func (e exchange) buildRequest(c client) (request, uuid string) {
	uuid = c.Organization()
	if created := c.ListCreatedSandboxes(); len(created) > 0 {
		uuid = created[0].ID
	}
	switch e.Case {
	case "upper uuid":
		uuid = strings.ToUpper(uuid)
	case "big":
		e.Body["env"] = map[string]string{"A": strings.Repeat("x", 103000)}
	}
	request = e.Method + " " + strings.ReplaceAll(e.Path, "{uuid}", uuid)
	if e.Body == nil {
		return request, uuid
	}
	body, err := json.Marshal(e.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	return request + " " + string(body), uuid
}

func replayExchange(c client, e exchange) (recorded, simulated observed.Fields) {
	request, uuid := e.buildRequest(c)
	status, _, text, err := c.send(c.t.Context(), request)
	if err != nil {
		c.t.Fatalf("%s: %v", e.Case, err)
	}
	var body map[string]any
	if err := json.Unmarshal([]byte(text), &body); err != nil {
		c.t.Fatalf("%s: %v", e.Case, err)
	}
	recorded, simulated = observed.Fields{}, observed.Fields{}
	addField := func(path string, expected, actual any) {
		recorded.Add(path, expected)
		simulated.Add(path, actual)
	}
	addField("status", e.Status, status)
	items, isList := body["items"].([]any)
	switch {
	case e.Keys != nil:
		if len(items) > 0 {
			body, _ = items[0].(map[string]any)
		}
		for _, key := range e.Keys {
			recorded.Add("keys."+key, "present")
		}
		for key := range body {
			simulated.Add("keys."+key, "present")
		}
	case e.Message != "":
		addField("message", strings.ReplaceAll(e.Message, "{uuid}", uuid), body["message"])
	case isList:
		addField("result", e.Result, fmt.Sprintf("n=%d", len(items)))
	default:
		addField("result", e.Result, fmt.Sprint(body["state"], "/", body["desiredState"]))
	}
	return recorded, simulated
}
