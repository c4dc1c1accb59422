package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var epoch = time.Date(2020, 1, 2, 3, 4, 5, 600, time.FixedZone("", 3600))

// storeLease commits the record with the given index, at the epoch.
func (f *fixture) storeLease(index int, phase lease.Phase, modify func(*lease.Lease)) string {
	source, err := ledger.ParseSource(f.LedgerPath)
	env.Must(f.t, err)
	store := ledger.New(source, ledger.Options{Now: func() time.Time { return epoch }})
	l := lease.Lease{
		ID: lease.ID(fmt.Sprintf("cbx_%012d", index)), Phase: phase,
		Attempt: lease.Attempt{
			Kind: "proxmox_vm", Scope: "ca", Address: lease.Address(fmt.Sprint(100 + index)), Fingerprint: "v1-f", Nonce: "n",
			SubmittedAt: epoch.Add(time.Duration(index) * time.Second),
		},
	}
	if modify != nil {
		modify(&l)
	}
	env.Must(f.t, store.Commit(f.t.Context(), engine.Change{Lease: l, Annotation: engine.Annotation{Note: "note on " + string(l.Address), Actor: engine.Actor{User: "ann", Host: "box", RunURL: "https://ci.example/7"}}}))
	env.Must(f.t, store.Close())
	return string(l.ID)
}

func withLabels(labels string) func(*lease.Lease) {
	return func(l *lease.Lease) { l.Intent = lease.Fields{"labels": json.RawMessage(labels)} }
}

func TestList_AppliesSelectors(t *testing.T) {
	f := newFixture(t)
	f.storeLease(1, lease.Released, func(l *lease.Lease) { l.Name, l.Labels = "acme/web", lease.Labels{"team": "a"} })
	f.storeLease(2, lease.Submitted, withLabels(`{"team":"a","note":"x,y=z"}`))
	f.storeLease(3, lease.Acquired, func(l *lease.Lease) {
		l.Name, l.Labels, l.Deadline = "acme/web", lease.Labels{"team": "b", "empty": ""}, time.Now().Add(90*time.Minute)
	})
	f.storeLease(4, lease.Acquired, func(l *lease.Lease) { l.Deadline, l.Kind = epoch, "proxmox_lxc" })
	f.storeLease(5, lease.Releasing, withName("acme/db"))
	f.storeLease(6, lease.Rejected, nil)
	for flags, expected := range map[string]string{
		"":                                     "2 pending,3 acquired,4 expired,5 releasing,",
		"--all":                                "1 released,2 pending,3 acquired,4 expired,5 releasing,6 rejected,",
		"--status pending":                     "2 pending,",
		"--status Rejected,expired":            "4 expired,6 rejected,",
		"--status acquired --status released":  "1 released,3 acquired,",
		"--backend Proxmox-LXC":                "4 expired,",
		"--label team=a":                       "2 pending,",
		"--label team=a -a":                    "1 released,2 pending,",
		"--label team=a --label note=x,y=z -a": "2 pending,",
		"--label empty=":                       "3 acquired,",
		"--label empty=,team=b":                "3 acquired,",
		"--label note=x,y=z,team=a":            "2 pending,",
		"--name acme/web":                      "3 acquired,",
		"--name acme/web --all":                "1 released,3 acquired,",
		"--name acme/* --name acme/db -a":      "1 released,3 acquired,5 releasing,",
		"--name acme/* --status released":      "1 released,",
		"--name ACME/* --name a%* -a":          "",
		"--expires-within 1h":                  "4 expired,",
		"--expires-within 2h":                  "3 acquired,4 expired,",
		"--no-ttl":                             "2 pending,5 releasing,",
		"--user bob --user Ann --no-ttl":       "2 pending,5 releasing,",
		"--user bob":                           "",
		"--label team=c":                       "",
	} {
		var actual strings.Builder
		for _, l := range decodeField[[]map[string]any](f.runCommand(0, append(strings.Fields(flags), "list", "--json")...), "leases") {
			fmt.Fprint(&actual, strings.TrimLeft(fmt.Sprint(l["lease_id"]), "cbx_0"), " ", l["status"], ",")
		}
		if actual.String() != expected {
			t.Errorf("list %s = %q, expected %q", flags, &actual, expected)
		}
	}
	if requests := f.pve.Proxy().Requests(); len(requests) > 0 {
		t.Errorf("list called the backend: %v", requests)
	}
}

type spyLedger struct {
	fleet.Ledger
	selections []engine.Selection
}

// ListIDs records the selections that have no name filter.
func (s *spyLedger) ListIDs(ctx context.Context, filters ...ledger.Filter) ([]lease.ID, error) {
	for _, filter := range filters {
		if filter.Name == "" {
			s.selections = append(s.selections, filter.Selection)
		}
	}
	return s.Ledger.ListIDs(ctx, filters...)
}

func TestList_ReadsOnlyRequiredSelections(t *testing.T) {
	f := newFixture(t)
	openSelections := []engine.Selection{engine.OpenLeases}
	for _, c := range []struct {
		selector fleet.Selector
		expected []engine.Selection
	}{
		{fleet.Selector{}, openSelections},
		{fleet.Selector{All: true, Statuses: []lease.Status{lease.StatusPending, lease.StatusExpired}}, openSelections},
		{fleet.Selector{LabelLists: []fleet.LabelList{"a=1"}, Users: []string{"ann"}, NoTTL: true}, openSelections},
		{fleet.Selector{All: true, ExpiresWithin: time.Hour}, openSelections},
		{fleet.Selector{All: true, Names: []fleet.NamePattern{"web", "acme/*"}}, nil},
	} {
		spy := &spyLedger{Ledger: f.Ledger}
		_, _, err := c.selector.Select(t.Context(), spy)
		if env.Must(t, err); !cmp.Equal(spy.selections, c.expected) {
			t.Errorf("%+v read the selections %v", c.selector, spy.selections)
		}
	}
}

func populateLease(l *lease.Lease) {
	l.Intent = lease.Fields{"slug": json.RawMessage(`"runner"`), "labels": json.RawMessage(`{"b":"2","a":"1"}`)}
	l.Location, l.Identity, l.Reason = "pve1", lease.Identity{"vmgenid": "g"}, lease.Destroyed
	l.AcquiredAt, l.ReleasedAt, l.Deadline = epoch.Add(time.Minute), epoch.Add(2*time.Minute), epoch.Add(time.Hour)
}

func TestJSON_IsStable(t *testing.T) {
	f := newFixture(t)
	releasedID, minimalID := f.storeLease(1, lease.Released, populateLease), f.storeLease(2, lease.Submitted, nil)
	const releasedJSON = `{"lease_id": "cbx_000000000001", "name": null, "status": "released", "backend": "proxmox_vm", "scope": "ca",
		"location": "pve1", "address": "101", "identity": {"vmgenid": "g"}, "slug": "runner", "labels": {"a": "1", "b": "2"},
		"submitted_at": "2020-01-02T02:04:06Z", "acquired_at": "2020-01-02T02:05:05Z", "expires_at": "2020-01-02T03:04:05Z",
		"released_at": "2020-01-02T02:06:05Z", "release_reason": "destroyed",
		"deletes_at": null, "owner": null, "project": "default", "pool": null}`
	const minimalJSON = `{"lease_id": "cbx_000000000002", "name": null, "status": "pending", "backend": "proxmox_vm", "scope": "ca",
		"location": null, "address": "102", "identity": {}, "slug": "jade-krill", "labels": {},
		"submitted_at": "2020-01-02T02:04:07Z", "acquired_at": null, "expires_at": null, "released_at": null, "release_reason": null,
		"deletes_at": null, "owner": null, "project": "default", "pool": null}`
	const actorJSON = `{"user": "ann", "host": "box", "run_url": "https://ci.example/7", "ci_user": null}`
	formatListEntry := func(encodedLease string) string { return `{"made_by": ` + actorJSON + "," + encodedLease[1:] }
	f.runCommand(0, "list", "--all", "--json").assertJSON(`{"leases": [` + formatListEntry(releasedJSON) + "," + formatListEntry(minimalJSON) + "]}")
	f.runCommand(0, "show", minimalID, "--json").assertJSON(`{"lease": ` + minimalJSON + `, "cleanup_verified": null, "leftovers": [], "intent": {},
		"marker": {"lease_id": "cbx_000000000002", "fingerprint": "v1-f", "nonce": "n", "address": "102", "deadline": "none"},
		"history": [{"revision": 1, "at": "2020-01-02T02:04:05Z", "phase": "submitted", "note": "note on 102",
			"event": null, "cause": null, "reason": null, "owner": null,
			"actor": ` + actorJSON + `}]}`)
	f.runCommand(0, "release", releasedID, "--json").assertJSON(`{"dry_run": false, "changed": false, "lease": ` + releasedJSON + `,
		"detail": "cbx_000000000001 was released at 2020-01-02T02:06:05Z (destroyed). Nothing was changed."}`)
}

func TestList_AlignsTable(t *testing.T) {
	f := newFixture(t)
	f.storeLease(1, lease.Released, func(l *lease.Lease) { populateLease(l); l.SubmittedAt = time.Now().Add(-75 * time.Hour) })
	f.storeLease(2, lease.Bound, func(l *lease.Lease) { l.SubmittedAt = time.Now().Add(-11 * time.Hour) })
	id := f.storeLease(3, lease.Acquired, func(l *lease.Lease) {
		l.Name, l.SubmittedAt, l.Deadline = "PR 42", time.Now().Add(-3*time.Hour), time.Now().Add(330*time.Minute)
	})
	// The first eight columns have the same offsets as in the first release.
	deadline := timestamp(f.GetLease(lease.ID(id)).Deadline).String()
	expected := `LEASE ID          STATUS    BACKEND     ADDRESS  AGE  DEADLINE              SLUG        LABELS   LEFT  USER  NAME   DELETION              OWNER  POOL
cbx_000000000001  released  proxmox_vm  101      3d   2020-01-02T03:04:05Z  runner      a=1,b=2  -     ann   -      -                     -      -
cbx_000000000002  pending   proxmox_vm  102      11h  -                     jade-krill  -        -     ann   -      -                     -      -
cbx_000000000003  acquired  proxmox_vm  103      3h   ` + deadline + "  pr-42       -        5h    ann   PR 42  " + deadline + "  -      -\n"
	if diff := cmp.Diff(expected, f.runCommand(0, "list", "-a").out); diff != "" {
		t.Errorf("table (-expected +actual):\n%s", diff)
	}
}

func TestOutput_EscapesControlCharacters(t *testing.T) {
	f := newFixture(t)
	const controlCharacters = "\x1b[2J\r\nforged\t\u009b\u202e\u2028\U000e0001"
	encoded, err := json.Marshal(lease.Labels{"k": controlCharacters})
	env.Must(t, err)
	id := f.storeLease(1, lease.Acquired, func(l *lease.Lease) {
		withLabels(string(encoded))(l)
		l.Owner.Principal = controlCharacters
		l.Scope, l.Address, l.Nonce, l.Identity, l.Deadline = controlCharacters, controlCharacters, controlCharacters, lease.Identity{controlCharacters: controlCharacters}, epoch
	})
	for _, c := range []struct {
		exitCode int
		line     string
	}{{0, "list"}, {0, "history"}, {0, "show " + id}, {1, "reap --yes"}, {4, "release " + id}, {0, "forget --yes " + id}, {0, "show " + id}} {
		for _, formatFlag := range []string{"--json=false", "--json"} {
			r := f.runCommand(c.exitCode, append(strings.Fields(c.line), formatFlag)...)
			output := r.out + r.err
			if strings.Contains(output, "\nforged") || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%s %s printed %q", c.line, formatFlag, output)
			}
		}
	}
	if actual := decodeField[struct{ Labels lease.Labels }](f.runCommand(0, "show", id, "--json"), "lease").Labels["k"]; actual != controlCharacters {
		t.Errorf("JSON has the label as %q, expected it unchanged", actual)
	}
}
