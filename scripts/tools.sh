#!/usr/bin/env bash
# Makes the named tools available to the tests, the demo and CI.
#
# A tool that is on PATH is used as it is. Otherwise the pinned version is installed under .tools/
# and linked into .tools/bin, which callers put first on PATH. CRABBOX_PINNED_TOOLS=1 installs the
# pinned version regardless of PATH.
#
# The tests use recent features, so a terraform or tofu on PATH must be of the pinned minor version
# or later. With --any-supported, as for the demo, 1.8 is sufficient.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
bin=$tools/bin
tool_names="terraform tofu oldest-terraform oldest-tofu terragrunt golangci-lint tfplugindocs docker busybox kubernetes etcd
agent-sandbox postgres pgbouncer sqlite3 sshd terraform-provider-docker kubelet containerd rsync qemu mmdebstrap debian-guest"

log_message() { echo "tools: $*" >&2; }

# load_tool_metadata sets a tool's package source (origin), its version (pin), its commands
# and whether it runs only on Linux.
load_tool_metadata() {
  commands=$1 linux_only=
  case $1 in
    terraform) origin=conda pin=terraform=1.15.5 ;;
    tofu) origin=conda pin=opentofu=1.11.5 ;;
    # The oldest that conda-forge has, and so the oldest that the README lists as supported.
    oldest-terraform) origin=conda pin=terraform=1.8.5 ;;
    oldest-tofu) origin=conda pin=opentofu=1.9.1 ;;
    terragrunt) origin=conda pin=terragrunt=1.0.6 ;;
    golangci-lint) origin=conda pin=golangci-lint=2.12.2 ;;
    terraform-provider-docker) origin=conda pin=terraform-provider-docker=4.2.0 ;;
    postgres) origin=conda pin=postgresql=18.6 commands="postgres initdb" ;;
    sshd) origin=conda pin=openssh=10.5p1 linux_only=1 ;;
    sqlite3) origin=conda pin=sqlite=3.53.4 ;;
    etcd) origin=conda pin=etcd=3.4.16 linux_only=1 ;;
    kubernetes) origin=conda pin=kubernetes-server=1.34.3 commands="kube-apiserver kube-controller-manager" linux_only=1 ;;
    kubelet) origin=conda pin=kubernetes-node=1.34.3 linux_only=1 ;;
    # The tests find containerd, runc and the CNI plugins next to ctr.
    containerd) origin=debian pin="containerd runc containernetworking-plugins" commands=ctr linux_only=1 ;;
    rsync) origin=debian pin=rsync linux_only=1 ;;
    docker) origin=debian pin="docker.io containerd runc tini" commands=dockerd linux_only=1 ;;
    # The link has a distinct name because a busybox on PATH is often linked dynamically.
    busybox) origin=debian pin=busybox-static commands=busybox-static linux_only=1 ;;
    pgbouncer) origin=debian pin=pgbouncer linux_only=1 ;;
    qemu) origin=debian pin="qemu-system-x86 qemu-system-common qemu-system-data seabios" commands=qemu-system-x86_64 linux_only=1 ;;
    mmdebstrap) origin=debian pin="mmdebstrap genext2fs" linux_only=1 ;;
    debian-guest) origin=guest pin="trixie $(cksum <"$root/scripts/debian-guest.sh")" linux_only=1 ;;
    agent-sandbox) origin=go pin=$(get_go_pin sigs.k8s.io/agent-sandbox) commands=agent-sandbox-controller linux_only=1 ;;
    tfplugindocs) origin=go pin=$(get_go_pin github.com/hashicorp/terraform-plugin-docs) ;;
    *)
      log_message "unknown tool '$1'. The tools are:" $tool_names
      exit 2
      ;;
  esac
}

get_go_pin() { awk -v module="$1" '$1 == module { print $1 "@" $2 }' "$root/tools/go.mod"; }

is_installed() {
  local command
  [ -f "$dir/.pin" ] && [ "$(cat "$dir/.pin")" = "$pin" ] || return 1
  for command in $commands; do
    [ -x "$bin/$command" ] || return 1
  done
}

# is_on_path ignores .tools/bin, so that an outdated pin there is not treated as the user's tool.
is_on_path() {
  local command
  for command in $commands; do
    [ ! -L "$bin/$command" ] && type -P "$command" >/dev/null || return 1
  done
  case $name in terraform | tofu) is_version_supported ;; esac
}

is_version_supported() {
  local pinned=${pin#*=} actual_version
  actual_version=$(CHECKPOINT_DISABLE=1 "$name" version 2>/dev/null | sed -En 's/^(Terraform|OpenTofu) v//p')
  printf '%s\n' "${oldest_cli:-${pinned%.*}.0}" "$actual_version" | sort -c -t . -k 1,1n -k 2,2n 2>/dev/null
}

# link_command COMMAND PATH links a file of this tool into .tools/bin.
link_command() { ln -sfn "../$name/$2" "$bin/$1"; }

# run_quietly prints a command's output only when it fails.
run_quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    log_message "could not install $name: '$*' failed"
    exit 1
  }
}

install_conda() {
  local command file
  run_quietly micromamba create -y -p "$dir" --override-channels -c conda-forge "$pin"
  for command in $commands; do
    file=bin/${command#oldest-}
    # Terraform providers are not packaged under bin.
    [ -e "$dir/$file" ] || file=$(cd "$dir" && find . -type f -name "$command*" -perm -u+x | head -n 1)
    link_command "$command" "$file"
  done
}

install_go() {
  local module=${pin%@*} crds
  mkdir -p "$dir"
  CGO_ENABLED=0 run_quietly go -C "$root/tools" build -o "$dir/$commands" "$module/cmd/$commands"
  link_command "$commands" "$commands"
  if [ "$name" = agent-sandbox ]; then
    crds=$(go -C "$root/tools" list -m -f '{{.Dir}}' "$module")/k8s/crds
    mkdir "$dir/crds"
    cp "$crds"/*.yaml "$dir/crds"
  fi
}

# apt_get maintains private package lists when the system has none, which requires no privileges.
apt_get() {
  local lists=$tools/apt
  if [ -n "$(apt-get indextargets --format '$(FILENAME)' 'Identifier: Packages')" ]; then
    apt-get "$@"
    return
  fi
  mkdir -p "$lists/partial"
  set -- -o "Dir::State::Lists=$lists" -o "Dir::Cache=$lists" "$@"
  if [ -z "${apt_updated:-}" ]; then
    run_quietly apt-get "${@:1:4}" update
    apt_updated=1
  fi
  apt-get "$@"
}

install_debian() {
  local libraries package
  mkdir -p "$dir/debs"
  apt_get --version >/dev/null
  libraries=$(apt_get install --simulate --no-install-recommends $pin | awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
  (cd "$dir/debs" && run_quietly apt_get download $pin $libraries)
  for package in "$dir"/debs/*.deb; do
    dpkg-deb -x "$package" "$dir"
  done
  rm -r "$dir/debs"
  if [ "$name" = busybox ]; then
    link_command "$commands" "$(cd "$dir" && find . -type f -path '*bin/busybox')"
    return
  fi
  # The launcher finds the unpacked helpers and libraries without adding them to the caller's PATH.
  cat >"$dir/launch" <<LAUNCH
#!/bin/sh
script_directory=\$(dirname "\$(readlink -f "\$0")")
export PATH="\$script_directory/usr/sbin:\$script_directory/usr/bin:\$PATH:/usr/sbin:/sbin"
export LD_LIBRARY_PATH="\$script_directory/usr/lib/$(uname -m)-linux-gnu:\$script_directory/lib/$(uname -m)-linux-gnu"
exec $commands "\$@"
LAUNCH
  chmod +x "$dir/launch"
  link_command "$commands" launch
}

install_guest() {
  "$root/scripts/tools.sh" qemu mmdebstrap
  PATH=$bin:$PATH run_quietly "$root/scripts/debian-guest.sh" "${pin%% *}" "$dir"
  link_command "$commands" boot
}

ensure_tool() {
  name=$1 dir=$tools/$1
  load_tool_metadata "$name"
  if is_installed; then return; fi
  case $name in
    agent-sandbox | containerd) ;; # the CRDs and the CNI plugins are not on PATH
    *) if [ "${CRABBOX_PINNED_TOOLS:-}" != 1 ] && is_on_path; then return; fi ;;
  esac
  if [ -n "$linux_only" ] && [ "$(uname -s)" != Linux ]; then
    log_message "skipping $name, which requires Linux. Its tests will skip."
    return
  fi
  if [[ $origin = debian || $origin = guest ]] && ! type -P apt-get >/dev/null; then
    log_message "skipping $name, which requires apt-get. Its tests will skip unless PATH has $commands."
    return
  fi
  if [ "$origin" = conda ] && ! type -P micromamba >/dev/null; then
    log_message "$name is missing or too old. Install ${pin/=/ } so that PATH has ${commands/ / and }, or install micromamba and run this again."
    status=1
    return
  fi
  log_message "installing $pin"
  rm -rf "$dir"
  mkdir -p "$bin"
  "install_$origin"
  echo "$pin" >"$dir/.pin"
}

oldest_cli=
if [ "${1:-}" = --any-supported ]; then
  oldest_cli=1.8.0
  shift
fi
if [ $# -eq 0 ]; then
  echo "usage: scripts/tools.sh [--any-supported] NAME..." >&2
  echo "names:" $tool_names >&2
  exit 2
fi
status=0
for tool in "$@"; do
  case $tool in
    opentofu) tool=tofu ;;
    postgresql) tool=postgres ;;
    kubernetes-server) tool=kubernetes ;;
    agent-sandbox-controller) tool=agent-sandbox ;;
  esac
  ensure_tool "$tool"
done
exit $status
