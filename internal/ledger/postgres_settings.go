package ledger

import (
	"cmp"
	"slices"
)

// pgx sends every setting that it does not recognize to the server, which rejects libpq's client-side settings.
var (
	// ignoredSettings affect neither the connection's target nor its security.
	ignoredSettings = []string{
		"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "load_balance_hosts",
		"sslcompression", "gsslib", "gssdelegation", "fallback_application_name",
	}
	unsupportedSettings = []string{
		"gssencmode", "hostaddr", "requirepeer", "requiressl", "sslcrl", "sslcrldir", "sslkeylogfile",
		"ssl_min_protocol_version", "ssl_max_protocol_version", "scram_client_key", "scram_server_key",
		"oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope",
	}
)

// dropClientSettings removes libpq's client-side settings from params, and returns an error for a setting that is unsafe to ignore.
func dropClientSettings(params map[string]string) error {
	if name := cmp.Or(params["application_name"], params["fallback_application_name"]); name != "" {
		params["application_name"] = name
	}
	for _, name := range unsupportedSettings {
		value := params[name]
		optional := name == "gssencmode" && (value == "disable" || value == "prefer") || name == "requiressl" && value == "0"
		if value != "" && !optional {
			return newPermanentError("the setting %s is not supported; remove it from the URL or the service file", name)
		}
	}
	for _, name := range slices.Concat(ignoredSettings, unsupportedSettings) {
		delete(params, name)
	}
	return nil
}
