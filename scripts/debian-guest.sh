#!/usr/bin/env bash
# Usage: debian-guest.sh SUITE OUTPUT_DIRECTORY
#
# Builds a minimal Debian guest with cloud-init, and OUTPUT_DIRECTORY/boot, which starts it under
# QEMU with any further arguments. No boot changes the image. scripts/tools.sh calls this.
set -euo pipefail
suite=$1 output=$2
mkdir -p "$output"

# No unit that the tests do not need is started, since QEMU may have to emulate the CPU.
mmdebstrap --variant=essential --architectures=amd64 \
  --include=cloud-init,netplan.io,qemu-guest-agent,sudo,systemd-sysv,udev,dbus,iproute2,linux-image-cloud-amd64,tiny-initramfs \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --essential-hook='mkdir -p "$1/etc/tiny-initramfs" && echo AUTO_MODULES=no >"$1/etc/tiny-initramfs/tiny-initramfs.conf"' \
  --customize-hook='chroot "$1" sh -c "mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk \$(ls /usr/lib/modules) && cp /boot/vmlinuz-* /boot/kernel"' \
  --customize-hook='chroot "$1" systemctl mask getty.target ldconfig.service systemd-hwdb-update.service systemd-logind.service timers.target' \
  --customize-hook='echo "datasource_list: [NoCloud, None]" >"$1/etc/cloud/cloud.cfg.d/90-datasource.cfg"' \
  --customize-hook="download /boot/kernel '$output/kernel'" --customize-hook="download /boot/initrd '$output/initrd'" \
  "$suite" "$output/root.ext2"

cat >"$output/boot" <<'BOOT'
#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
firmware=$here/../qemu/usr/share
# An emulated guest's clock follows its instructions, so that a busy host does not trigger its timeouts.
if [ -w /dev/kvm ] && [ "$(uname -m)" = x86_64 ]; then set -- -accel kvm "$@"; else set -- -icount shift=0 "$@"; fi
PATH=$here/../bin:$PATH exec qemu-system-x86_64 -L "$firmware/qemu" -L "$firmware/seabios" \
  -nodefaults -display none -no-reboot -m 768 \
  -kernel "$here/kernel" -initrd "$here/initrd" -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off' \
  -drive "file=$here/root.ext2,format=raw,if=none,id=root,snapshot=on" -device virtio-blk-pci,drive=root "$@"
BOOT
chmod +x "$output/boot"
