package app

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// OwnerVar sets the principal, unless the provider's owner attribute is set.
const OwnerVar = "CRABBOX_OWNER"

// A ciSystem is recognised when its required and checkout variables are both set.
type ciSystem struct {
	required, checkout string
	// principal expands to the repository or pipeline.
	principal string
}

// ciSystems are in order of precedence.
var ciSystems = []ciSystem{
	{"GITHUB_REPOSITORY", "GITHUB_WORKSPACE", "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"},
	{"CI_PROJECT_URL", "CI_PROJECT_DIR", "$CI_PROJECT_URL"},
	{"BUILDKITE_PIPELINE_SLUG", "BUILDKITE_BUILD_CHECKOUT_PATH", "buildkite/$BUILDKITE_ORGANIZATION_SLUG/$BUILDKITE_PIPELINE_SLUG"},
	{"CIRCLE_PROJECT_REPONAME", "CIRCLE_WORKING_DIRECTORY", "circleci/$CIRCLE_PROJECT_USERNAME/$CIRCLE_PROJECT_REPONAME"},
	{"BITBUCKET_REPO_FULL_NAME", "BITBUCKET_CLONE_DIR", "bitbucket.org/$BITBUCKET_REPO_FULL_NAME"},
	{"BUILD_REPOSITORY_NAME", "BUILD_SOURCESDIRECTORY", "$SYSTEM_COLLECTIONURI$SYSTEM_TEAMPROJECT/$BUILD_REPOSITORY_NAME"},
	{"JOB_URL", "WORKSPACE", "$JOB_URL"},
}

// Principal returns the person, team or pipeline that this run acts for.
func (a *App) Principal() lease.Principal {
	principal := a.getConfiguredPrincipal()
	if ci, ok := findCISystem(a.build.Env); ok && principal == "" {
		principal = os.Expand(ci.principal, func(name string) string { return a.build.Env.GetFirst(name) })
		if u, err := url.Parse(principal); err == nil {
			principal = strings.Trim(u.Host+u.Path, "/") // the other URL components may contain a token
		}
	}
	return lease.Principal(normalizeText(cmp.Or(principal, a.Engine.Actor.User+"@"+a.Engine.Actor.Host)))
}

// Owner identifies the stack that the parent CLI is running. The CLI starts a provider in the root
// module's directory, also with -chdir and for a test's helper modules.
func (a *App) Owner() lease.Owner { return a.owner() }

func (a *App) findOwner() lease.Owner {
	owner := lease.Owner{Principal: a.Principal(), Workspace: readWorkspace(a.build.Env)}
	if a.getConfiguredPrincipal() == "" {
		owner.Directory = normalizeText(findRootModule(a.build.Env))
	}
	owner.Test = a.build.ReadParentCommand().IsTest
	return owner
}

func (a *App) getConfiguredPrincipal() string {
	return cmp.Or(strings.TrimSpace(a.settings.Owner), a.build.Env.GetFirst(OwnerVar))
}

func findCISystem(env backend.Env) (ciSystem, bool) {
	for _, ci := range ciSystems {
		if env.GetFirst(ci.required) != "" && env.GetFirst(ci.checkout) != "" {
			return ci, true
		}
	}
	return ciSystem{}, false
}

// findRootModule returns the working directory in a form that is the same for every run of a stack.
func findRootModule(env backend.Env) string {
	directory := resolvePath(".")
	if ci, ok := findCISystem(env); ok {
		checkout := env.GetFirst(ci.checkout)
		if rest, ok := strings.CutPrefix(checkout, "~/"); ok { // CircleCI does not expand it
			checkout = filepath.Join(env.GetFirst("HOME"), rest)
		}
		if relative, err := filepath.Rel(resolvePath(checkout), directory); err == nil && filepath.IsLocal(relative) {
			directory = relative
		}
	}
	elements := strings.Split(filepath.ToSlash(directory), "/")
	if index := slices.Index(elements, ".terragrunt-cache"); index >= 0 {
		elements = elements[:index]
	}
	return cmp.Or(strings.Join(elements, "/"), ".")
}

// resolvePath returns an absolute path without symlinks, or the absolute or original path if resolution fails.
func resolvePath(path string) string {
	absolute, _ := filepath.Abs(path)
	resolved, _ := filepath.EvalSymlinks(absolute)
	return cmp.Or(resolved, absolute, path)
}

// readWorkspace returns the selected workspace as the CLI determines it, or "" for the default one.
func readWorkspace(env backend.Env) string {
	selected, _ := os.ReadFile(filepath.Join(cmp.Or(env.GetFirst("TF_DATA_DIR"), ".terraform"), "environment")) // absent for the default
	if name := cmp.Or(env.GetFirst("TF_WORKSPACE"), strings.TrimSpace(string(selected))); name != "default" {
		return normalizeText(name)
	}
	return ""
}

// normalizeText returns valid, printable text in Unicode NFC, which the ledger and state store unchanged.
func normalizeText(text string) string { return norm.NFC.String(diagnostic.SanitizeText(text)) }
