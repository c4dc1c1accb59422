// Package unknownkey finds misspelled keys in a configuration's files. Terraform discards an unknown key
// of a nested attribute before a provider receives it, so it is detectable only in the source text.
// Input that cannot be read, parsed or resolved without evaluating it is skipped.
package unknownkey

import (
	"cmp"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// A Shape is the keys that a value may have. A nil Shape allows any value.
type Shape struct {
	// Keys is set for an object.
	Keys map[string]*Shape
	// Each is set for a list, set or map of objects.
	Each *Shape
	// partial marks a container from which one key or index is selected. Its other keys are not checked.
	partial bool
}

// A Schema describes the keys that a provider accepts.
type Schema struct {
	// Name is the last part of the provider's source address, and starts each resource type.
	Name      string
	Provider  *Shape
	Resources map[string]*Shape
}

// A Config locates a configuration, and describes how its CLI reads it.
type Config struct {
	// Dir is the root module. Reported file paths are relative to it.
	Dir string
	// DataDir is the value of TF_DATA_DIR, which may be empty.
	DataDir string
	// OpenTofu reads .tofu files, each instead of the .tf file of the same name.
	OpenTofu bool
}

// A Finding is one unknown key.
type Finding struct {
	File string
	Line int
	// Block is, for example, `crabbox_fixed_lease.a` or `provider "crabbox"`.
	Block string
	// Attribute contains the key, for example "docker.ports".
	Attribute string
	Key       string
	// Allowed is the attribute's valid keys, sorted.
	Allowed []string
}

// A Result contains the findings of Scan.
type Result struct {
	// Findings are those of the root module and the modules that it calls, in order of file and line.
	Findings []Finding
	// TestModules are the modules that a test file runs and that have findings.
	TestModules []TestModule
}

// Scan checks the root module and the installed modules.
func Scan(config Config, schema Schema) Result {
	var result Result
	installed := readManifest(config)
	for _, source := range installed.listSources() {
		m := installed.loadModule(source)
		resources, findings := m.scanBlocks(schema)
		switch {
		case len(findings) == 0, !installed.isUsed(source):
		case !source.forTest:
			result.Findings = append(result.Findings, findings...)
		default:
			result.TestModules = append(result.TestModules, TestModule{Findings: sortFindings(findings), resources: resources})
		}
	}
	result.Findings = sortFindings(result.Findings)
	return result
}

// sortFindings retains one finding for a key that several blocks use.
func sortFindings(findings []Finding) []Finding {
	comparePositions := func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Attribute, b.Attribute))
	}
	slices.SortFunc(findings, func(a, b Finding) int { return cmp.Or(comparePositions(a, b), cmp.Compare(a.Block, b.Block)) })
	return slices.CompactFunc(findings, func(a, b Finding) bool { return comparePositions(a, b) == 0 })
}

// Warning describes the finding, and suggests a correction.
func (f Finding) Warning() diagnostic.Warning {
	return diagnostic.UnknownKey{
		File: f.File, Line: f.Line, Block: f.Block, Attribute: f.Attribute, Key: f.Key,
		Allowed: f.Allowed, Suggestion: findNearestName(f.Key, f.Allowed),
	}.Warning()
}
