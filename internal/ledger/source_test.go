package ledger

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/adrg/xdg"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestParseSource_NormalizesAndValidates(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "a b.db")
	for text, expected := range map[string]string{
		"":                                    filepath.Join(xdg.StateHome, "terraform-provider-crabbox", "ledger.db"),
		"~/state/l.db":                        filepath.Join(xdg.Home, "state", "l.db"),
		" " + file + "\r\n":                   file,
		"postgres://":                         "postgres://",
		"POSTGRESQL://ann:pw@db/x/":           "postgresql://ann@db/x",
		"postgres://ann:p@w@db/x":             "postgres://ann@db/x",
		"postgres:///x?host=/run/pg":          "postgres:///x?host=/run/pg",
		"postgres://a:1,b:2/x":                "postgres://a:1,b:2/x",
		"postgres://[::1]:5432/x?":            "postgres://[::1]:5432/x",
		"postgres://db/x?options=-c%20a%3Db":  "postgres://db/x?options=-c%20a%3Db",
		"postgres://db?a=1&sslPassword=p&b=2": "postgres://db?a=1&b=2",
		"postgres://db?pass%77ord=p":          "postgres://db",
	} {
		if source, err := ParseSource(text); err != nil || source.String() != expected {
			t.Errorf("ParseSource(%q) = %q, %v; expected %q", text, source, err, expected)
		}
	}
	for _, text := range []string{"ledger.db", "./ledger.db", "../x", "~ann/x", "mysql://db/x", "host=db user=ann", "file:" + file, ":memory:"} {
		_, err := ParseSource(text)
		assertPermanentError(t, err, "absolute path or a postgres:// URL")
	}
}

// FuzzParseSource_RedactsPassword inserts an unescaped password at each plausible position.
// It opens no connection.
func FuzzParseSource_RedactsPassword(f *testing.F) {
	const secret = "zq9secret"
	fragments := []string{"", "/", "?", "#", "@", "%", ":", "&", ";", " ", "=", "\n", "5432/", "5432?", "5432#", "5432/x?a=", "@x/", "@x?a=", "%zz", "["}
	for _, prefix := range fragments {
		for _, suffix := range fragments {
			f.Add(prefix, suffix)
		}
	}
	f.Fuzz(func(t *testing.T, prefix, suffix string) {
		password := prefix + secret + suffix
		texts := []string{
			"postgres://ann:" + password + "@db/x", "postgres://ann:" + password + "@db?sslmode=no", "postgres://:" + password + "@",
			"postgres:/ann:" + password + "@db", "postgres//ann:" + password + "@db", "/postgres://ann:" + password + "@db",
			"mysql://ann:" + password + "@db", "host=db password=" + password,
		}
		// In a query, "&name=value" is the next setting for every parser.
		if !strings.Contains(prefix, "&") || !strings.Contains(password, "=") {
			for _, start := range []string{"db/x?", "db/x?sslmode=no&ssl", "db/x&", "db/x ", "db/x?a=b?", "db/x?a=b;", "db;", "db/x#"} {
				texts = append(texts, "postgres://"+start+"password="+password)
			}
		}
		for _, text := range texts {
			source, err := ParseSource(text)
			output := source.String()
			if source.IsShared() {
				if db, openErr := (postgres{url: source.url}).openPool(); openErr == nil {
					env.Must(t, db.Close())
				} else {
					err = openErr
				}
			}
			if err != nil {
				output += " " + err.Error()
			}
			if strings.Contains(output, secret) {
				t.Errorf("%q is formatted as %q", text, output)
			}
		}
	})
}
