package ledger

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

func TestParseSource_AcceptsLibpqHostLists(t *testing.T) {
	t.Parallel()
	for _, hosts := range []string{"h1:5432,h2", "h1,h2:5433", "[::1]:1,[::2],h3", "%2Frun%2Fmy%20pg", "%2Frun:5433,h2"} {
		source, err := ParseSource("postgres://ann:s3cr3t@" + hosts + "/db?sslmode=disable")
		if expected := "postgres://ann@" + hosts + "/db?sslmode=disable"; err != nil || source.String() != expected {
			t.Errorf("ParseSource with hosts %s = %q, %v; expected %q", hosts, source, err, expected)
		}
	}
}

func TestOpen_ConnectsToLibpqHostLists(t *testing.T) {
	t.Parallel()
	socketDirectory, err := os.MkdirTemp("/tmp", "cbx-") // a socket's path must be short
	env.Must(t, err)
	t.Cleanup(func() { env.Must(t, os.RemoveAll(socketDirectory)) })
	env.Must(t, os.Chmod(socketDirectory, 0o777)) // the server may run as another user
	pg := pgenv.New(t, "unix_socket_directories="+socketDirectory)
	database, socket := pg.NewDatabase(t), url.PathEscape(socketDirectory)
	_, port, _ := strings.Cut(pg.Addr(), ":")
	closedPort, err := env.FindFreePort()
	env.Must(t, err)
	record := commitLease(t, openLedger(t, database), newLease(1))
	for _, hosts := range []string{socket + ":" + port, pg.Addr() + "," + socket, "127.0.0.1:" + closedPort + "," + socket + ":" + port} {
		readLease(t, openLedger(t, strings.Replace(database, pg.Addr(), hosts, 1)), record.ID)
	}
}

func TestOpen_AcceptsOrReportsLibpqSettings(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	for _, setting := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3", "tcp_user_timeout=9000",
		"gssencmode=disable", "gssencmode=prefer", "gsslib=gssapi&gssdelegation=0", "sslcompression=0", "sslcrl=",
		"load_balance_hosts=random", "fallback_application_name=ci",
	} {
		if err := openLedger(t, database+"&"+setting).Check(t.Context()); err != nil {
			t.Errorf("%s: %v", setting, err)
		}
	}
	for _, setting := range []string{
		"gssencmode=require", "hostaddr=127.0.0.1", "requirepeer=postgres", "requiressl=1", "sslcrl=revoked.pem",
		"ssl_min_protocol_version=TLSv1.3", "oauth_client_secret=s3cr3t", "scram_client_key=s3cr3t",
	} {
		name, _, _ := strings.Cut(setting, "=")
		err := openLedger(t, database+"&"+setting).Check(t.Context())
		assertPermanentError(t, err, "setting "+name)
		if strings.Contains(err.Error(), "s3cr3t") || strings.Contains(err.Error(), server.Get(t).Password) {
			t.Errorf("the error contains a secret: %v", err)
		}
	}
}
