#!/bin/sh
# Boots systemd on a throw-away overlay of this machine, and runs a scenario there as a service.
# It has its own processes, network, devices and control group, and can change only $SANDBOX.
#
#   boot.sh SCENARIO
set -eu

if [ "$1" != inside ]; then
  groups=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
  group=$groups$(sed -n 's/^0:://p' /proc/self/cgroup)/${SANDBOX##*/}
  mkdir "$group"
  trap 'find "$group" -depth -type d -delete' EXIT
  (
    echo 0 >"$group/cgroup.procs"
    exec unshare --mount --pid --net --ipc --uts --cgroup --fork --kill-child sh "$0" inside "$1"
  )
  exit
fi

mkdir layers
mount -t tmpfs layers layers
mkdir layers/upper layers/work layers/root
mount -t overlay overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work layers/root
cd layers/root
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
for folder in dev run; do mount -t tmpfs -o mode=755 "$folder" "$folder"; done
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/std* dev/
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t tmpfs tmp tmp
mkdir -p ".$SANDBOX" old
mount --bind "$SANDBOX" ".$SANDBOX"
pivot_root . old
umount --lazy /old
cd /

# Nothing starts that would set up hardware, and packages may start their services.
rm -rf /lib/systemd/system/*.wants /etc/systemd/system/*.wants /etc/fstab /usr/sbin/policy-rc.d
echo localhost >/etc/hostname
env | grep -E '^(SANDBOX|HIDDEN|COUNTER_|OCL_|POCL_)' >/etc/scenario
cat >/etc/systemd/system/scenario.service <<UNIT
[Unit]
SuccessAction=exit-force
FailureAction=exit-force
[Service]
RuntimeMaxSec=200
EnvironmentFile=/etc/scenario
WorkingDirectory=$SANDBOX
ExecStart=/bin/bash -eu -c '. site/common.sh; . site/$2'
StandardOutput=file:$SANDBOX/said
StandardError=file:$SANDBOX/log
UNIT
exec sh "$SANDBOX/hide.sh" env -i container=other /lib/systemd/systemd --unit=scenario.service
