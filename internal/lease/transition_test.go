package lease_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var allPhases = []lease.Phase{lease.Unrecorded, lease.Submitted, lease.Rejected, lease.Bound, lease.Acquired, lease.Releasing, lease.Released}

// phaseCodes abbreviate the phases, in the order of allPhases. J is rejected, and G is releasing.
const phaseCodes = "-SJBAGR"

func TestApply_HandlesEveryPhaseAndEvent(t *testing.T) {
	// Each column is one of allPhases, and lists the phases that the event can lead to from it.
	expected := map[lease.EventKind][7]string{
		lease.EventSubmit:        {"S", "", "S", "", "", "", ""},
		lease.EventReject:        {"", "J", "", "", "", "", ""},
		lease.EventResumeAttempt: {"", "", "S", "", "", "", ""},
		lease.EventBind:          {"", "B", "", "", "", "", ""},
		lease.EventFinish:        {"", "", "", "A", "", "", ""},
		lease.EventRelease:       {"", "G", "", "G", "G", "", ""},
		lease.EventAbsent:        {"", "R", "", "R", "R", "R", ""},
		lease.EventRestore:       {"SBAGR", "SBAGR", "SBAGR", "", "", "SBAGR", ""},
		lease.EventCatchUp:       {"", "SBAGR", "JBAGR", "BAGR", "AGR", "GR", ""},
		lease.EventImport:        {"BA", "", "BA", "", "", "", ""},
		lease.EventForget:        {"", "R", "R", "R", "R", "R", ""},
		// Any other event updates fields of a recorded lease.
		lease.EventRenew: {"", "S", "J", "B", "A", "G", "R"},
	}
	actual := map[lease.EventKind][7]string{lease.EventRenew: listReachablePhases(t, lease.EventRenew)}
	for _, transition := range lease.Transitions {
		actual[transition.Event] = listReachablePhases(t, transition.Event)
	}
	assertEqual(t, "reachable phases", actual, expected)
}

func listReachablePhases(t *testing.T, kind lease.EventKind) (row [7]string) {
	for i, from := range allPhases {
		reached := map[lease.Phase]bool{}
		for _, to := range allPhases {
			original := lease.Lease{ID: id, Phase: from}
			next, err := original.Apply(lease.Event{Kind: kind, To: to, Update: func(l *lease.Lease, _ time.Time) { l.Phase = to }}, time.Time{})
			if err == nil {
				reached[next.Phase] = true
			} else {
				assertEqual(t, "the record after a refused event", next, original)
			}
		}
		for j, phase := range allPhases {
			if reached[phase] {
				row[i] += phaseCodes[j : j+1]
			}
		}
	}
	return row
}

func TestPhase_IsAssignedInOneFile(t *testing.T) {
	assigningFiles := map[string]bool{}
	isPhase := func(e ast.Expr) bool {
		field, ok := e.(*ast.SelectorExpr)
		return ok && field.Sel.Name == "Phase"
	}
	env.Must(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		path = filepath.ToSlash(path)
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, "../testing/") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.AssignStmt:
				for _, target := range node.Lhs {
					if isPhase(target) {
						assigningFiles[path] = true
					}
				}
			case *ast.KeyValueExpr:
				// A copy of a phase, as in a history entry, is not an assignment.
				if key, ok := node.Key.(*ast.Ident); ok && key.Name == "Phase" && !isPhase(node.Value) {
					assigningFiles[path] = true
				}
			}
		}
		return nil
	}))
	assertEqual(t, "files", assigningFiles, map[string]bool{"../lease/transition.go": true})
}
