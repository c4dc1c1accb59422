package lease_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var update = flag.Bool("update", false, "write the transition table into the guide")

func TestTransitions_MatchGuide(t *testing.T) {
	const (
		guide = "../../templates/guides/how-it-works.md.tmpl"
		begin = "{{/* Generated from the transition table by make docs. */ -}}\n"
		end   = "{{/* End of the generated part. */}}"
	)
	text, err := os.ReadFile(guide)
	env.Must(t, err)
	before, rest, _ := strings.Cut(string(text), begin)
	actual, after, found := strings.Cut(rest, end)
	if expected := formatDiagram() + "\n" + formatTable(); found && *update {
		env.Must(t, os.WriteFile(guide, []byte(before+begin+expected+end+after), 0o644))
	} else {
		assertEqual(t, guide+", which make docs rewrites", actual, expected)
	}
}

// formatDiagram formats the events that have a single target phase. The table lists all events.
func formatDiagram() string {
	var text strings.Builder
	text.WriteString("```mermaid\nstateDiagram-v2\n")
	for _, transition := range lease.Transitions {
		for _, from := range transition.From {
			if len(transition.To) == 1 && transition.Event != lease.EventForget {
				fmt.Fprintf(&text, "    %s --> %s: %s\n", cmp.Or(from, "[*]"), transition.To[0], transition.Event)
			}
		}
	}
	return text.String() + "```\n"
}

func formatTable() string {
	formatPhases := func(phases []lease.Phase) string {
		var names []string
		for _, phase := range phases {
			names = append(names, string(cmp.Or(phase, "no record")))
		}
		return cmp.Or(strings.Join(names, ", "), "the same")
	}
	rows := []string{"| Event | From | To | Meaning |\n", "|---|---|---|---|\n"}
	for _, transition := range lease.Transitions {
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s | %s |\n", transition.Event, formatPhases(transition.From), formatPhases(transition.To), transition.Meaning))
	}
	return strings.Join(rows, "")
}
