package app

import (
	"net/url"
	"os"
	"os/user"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// newActor identifies the caller, for the history. Unknown fields remain empty.
func newActor(env backend.Env) engine.Actor {
	actor := engine.Actor{User: env.GetFirst("USER", "USERNAME"), RunURL: getRunURL(env)}
	if current, err := user.Current(); err == nil {
		actor.User = current.Username
	}
	actor.Host, _ = os.Hostname()
	actor.CIUser = env.GetFirst("GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME", "BUILD_USER_ID")
	actor.User, actor.Host, actor.CIUser = diagnostic.SanitizeText(actor.User), diagnostic.SanitizeText(actor.Host), diagnostic.SanitizeText(actor.CIUser)
	return actor
}

// getRunURL returns the CI run's URL: GitHub Actions, GitLab, Buildkite, CircleCI or Jenkins.
func getRunURL(env backend.Env) string {
	text := env.GetFirst("CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")
	if run := env.GetFirst("GITHUB_RUN_ID"); run != "" {
		text = env.GetFirst("GITHUB_SERVER_URL") + "/" + env.GetFirst("GITHUB_REPOSITORY") + "/actions/runs/" + run
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return ""
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String() // the other URL components may contain a token
}
