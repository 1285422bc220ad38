#!/bin/sh
# boot.sh GUEST ROOT SCRIPT [QEMU'S ARGUMENT]...: runs SCRIPT in an emulated machine that has ROOT in
# its memory. GUEST is what `deploy/setup.sh guest` installs.
set -e
guest=$1 root=$2
cp "$3" "$root/job"
shift 3
cp -r "$guest/lib" "$root"
cat >"$root/init" <<'INIT'
#!/bin/sh
export PATH=/bin
mkdir -p /proc /sys /dev /tmp /run /etc /mnt /sbin
ln -sf kmod /bin/modprobe && ln -s /bin/modprobe /sbin/
chmod 1777 /tmp
# A container cannot leave the kernel's first root.
mount --bind / /mnt && cd /mnt && mount --move . /
exec chroot . sh -c 'mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
  ip link set lo up; sh -e /job; poweroff -f'
INIT
chmod +x "$root/init"
(cd "$root" && find . | busybox cpio -o -H newc -R 0:0) >"$root.cpio"
exec qemu-system-x86_64 -accel tcg -cpu max -smp 2 -nodefaults -display none -serial stdio -no-reboot \
  -kernel "$guest/kernel" -initrd "$root.cpio" -append 'console=ttyS0 quiet panic=-1 mitigations=off' "$@"
