package remote

import (
	"strings"

	"al.essio.dev/pkg/shellescape"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// buildLauncher returns a script that reports its process ID and the process group to signal, waits
// for one line of input, and replaces itself with its arguments.
func buildLauncher(tag, group string) string {
	return `echo "` + tag + `$$ ` + group + `"; read -r _ && exec "$@"`
}

// drainedExitCode is the exit code of a supervisor that waited for the output to drain. It is not 0, which Kubernetes also
// reports for a stream that was truncated.
const drainedExitCode = 9

// buildSupervisor returns a script that launches args and reports the exit code on standard error.
// sh reads it from standard input, so that the process list shows the arguments only once. It
// traps signals sent to the command's process group, and its own messages, such as "Killed", are discarded.
//
// With traits.DropsOutputAtExit it then waits until the sleep that it reports is killed. It also
// consumes the unread input, which can block a kubelet's stream indefinitely.
func buildSupervisor(tag string, args []string, traits backend.ExecTraits) string {
	launcher := append([]string{"sh", "-c", "exec 2>&3 3>&-; " + buildLauncher(tag, "$PPID"), "sh"}, args...)
	report := `echo "` + tag + `$?" >&3; exit`
	if traits.DropsOutputAtExit {
		report = `code=$?; exec >/dev/null; sleep 86400 3>&- & echo "` + tag + `$code $!" >&3; cat; wait; exit 9`
	}
	return strings.Join([]string{"{ trap : HUP INT QUIT TERM", "exec 3>&2 2>/dev/null", shellescape.QuoteCommand(launcher), report, "}\n"}, "; ")
}

// stopScript interrupts the command $1 and the process group $2, if it has one. It kills the remaining
// processes once the command has ended, or after five seconds. It prints stoppedReport only if the command has exited.
//
// kill -0 fails for another user's process, such as sudo, and succeeds for one that has ended and was
// never reaped. /proc distinguishes them, unless it hides processes or is that of another PID namespace.
const stopScript = `exec 2>/dev/null
export LC_ALL=C
is_denied() { case $(kill -0 "$1" 2>&1) in *"not permitted"*) ;; *) return 1; esac; }
is_running() {
	if read -r self _ </proc/self/stat && [ "$self" = $$ ] && read -r stat <"/proc/$1/stat"; then
		case ${stat##*") "} in [ZX]*) return 1; esac
	else
		kill -0 "$1" || is_denied "$1"
	fi
}
wait_for_exit() {
	n=0
	while is_running "$1"; do
		[ $n -lt "$2" ] || return 1
		sleep 0.1 || { sleep 1; n=$((n + 9)); }
		n=$((n + 1))
	done
}
kill -INT "-$2" || kill -INT "$1"
wait_for_exit "$1" 50
kill -KILL "-$2" || { is_running "$1" && kill -KILL "$1"; }
wait_for_exit "$1" 20 && ! is_denied "-$2" && echo ` + stoppedReport

const stoppedReport = "crabbox-stopped"
