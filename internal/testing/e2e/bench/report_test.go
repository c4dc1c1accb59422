//go:build bench && linux

package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// A unit is the format of a value.
type unit string

const (
	inMilliseconds           unit = "%.0f ms"
	inFractionalMilliseconds unit = "%.2f ms"
	inMegabytes              unit = "%.1f MB"
	inBytes                  unit = "%.0f B"
	asNumber                 unit = "%.4g"
)

func (u unit) formatValue(value float64) string { return fmt.Sprintf(string(u), value) }

func (u unit) formatRange(s series) string {
	return fmt.Sprintf("%s (%s to %s)", u.formatValue(s.median()), u.formatValue(slices.Min(s)), u.formatValue(slices.Max(s)))
}

// A target limits the measured median, or its ratio to the baseline's. The zero value marks a row that is
// informational.
type target struct {
	text  string
	isMet func(median, ratio float64) bool
}

func newRatioTarget(limit float64) target {
	return target{fmt.Sprintf("at most %.2f×", limit), func(_, ratio float64) bool { return ratio <= limit }}
}

func newInclusiveTarget(limit float64) target {
	return target{"at most " + asNumber.formatValue(limit), func(median, _ float64) bool { return median <= limit }}
}

func newExclusiveTarget(limit float64, u unit) target {
	return target{"under " + u.formatValue(limit), func(median, _ float64) bool { return median < limit }}
}

// A row is one line of the table. It may have no baseline.
type row struct {
	workload, baselineName string
	unit                   unit
	measured, baseline     series
	target                 target
}

func (r row) String() string {
	var (
		baselineText, ratioText, outcome string
		ratio                            float64
	)
	if r.baseline != nil {
		ratio = r.measured.median() / r.baseline.median()
		baselineText, ratioText = r.unit.formatRange(r.baseline), fmt.Sprintf("%.3f×", ratio)
	}
	switch {
	case r.target.isMet == nil:
	case r.target.isMet(r.measured.median(), ratio):
		outcome = "met"
	default:
		outcome = "**missed**"
	}
	cells := []string{r.workload, r.unit.formatRange(r.measured), r.baselineName, baselineText, ratioText, r.target.text, outcome, fmt.Sprint(len(r.measured))}
	return "| " + strings.Join(cells, " | ") + " |"
}

// A report is the table, and the conditions that it was measured in.
type report struct {
	rows       []row
	tools      []string
	loadBefore string
}

// addComparison adds a row for a metric that two variants have measured.
func (r *report) addComparison(workload string, m metric, u unit, measured, baseline *variant, threshold target) {
	r.addRow(row{workload: workload, unit: u, measured: measured.samples[m], baselineName: baseline.name, baseline: baseline.samples[m], target: threshold})
}

func (r *report) addRow(line row) { r.rows = append(r.rows, line) }

func (r *report) recordTool(tool string) {
	if !slices.Contains(r.tools, tool) {
		r.tools = append(r.tools, tool)
	}
}

// Stop prints the report, once the tests have ended.
func (r *report) Stop() error {
	if len(r.rows) == 0 {
		return nil
	}
	fmt.Println("\n| Workload | Measured median (min to max) | Baseline | Baseline median (min to max) | Ratio | Target | Result | Rounds |")
	fmt.Println("|---|---|---|---|---|---|---|---|")
	for _, line := range r.rows {
		fmt.Println(line)
	}
	fmt.Printf("\n- Hardware: %s, %d cores, %s/%s\n", readProcField("/proc/cpuinfo", "model name"), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	fmt.Printf("- Tools: %s\n", strings.Join(append(r.tools, runtime.Version()), ", "))
	fmt.Printf("- Load average over 1, 5 and 15 minutes: %s before, %s after\n\n", r.loadBefore, readLoadAverage())
	return nil
}
