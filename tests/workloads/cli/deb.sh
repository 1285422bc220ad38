#!/bin/sh
# Installs a .deb into a throw-away overlay of this machine, uses the service, and purges it.
# Start it under `unshare --mount --pid --fork`, in $SANDBOX, which is all that it can change.
#
#   deb.sh PACKAGE PROGRAM ARGUMENT
set -eu

if [ "$1" != inside ]; then
  mkdir layers
  mount -t tmpfs layers layers
  mkdir layers/upper layers/work layers/root
  mount -t overlay overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work layers/root
  mount -t proc proc layers/root/proc
  mount --rbind /sys layers/root/sys
  mount --rbind /dev layers/root/dev
  # Without the machine's /run, the package's scripts cannot reach its systemd.
  mount -t tmpfs -o mode=755 run layers/root/run
  mkdir -p "layers/root$SANDBOX"
  mount --bind "$SANDBOX" "layers/root$SANDBOX"
  exec chroot layers/root sh "$SANDBOX/hide.sh" sh "$0" inside "$@"
fi

dpkg --install "$2" >&2
echo "socket: $(systemctl is-enabled jitcached.socket)"
systemd-analyze verify /usr/lib/systemd/system/jitcached.service
echo "account: $(getent passwd jitcache | cut -d : -f 6,7)"

# What systemd does for the units.
unit=/usr/lib/systemd/system/jitcached
socket=$(sed -n 's/^ListenStream=//p' $unit.socket)
install -d -o jitcache -m 700 /var/cache/jitcache
eval "systemd-socket-activate --listen $socket setpriv --reuid jitcache --regid jitcache \
  --clear-groups $(sed -n 's/^ExecStart=//p' $unit.service) &"
until [ -S "$socket" ]; do sleep 0.1; done
chmod 666 "$socket"

as_user() { HOME=/tmp/user TMPDIR=/tmp/user setpriv --reuid 4321 --regid 4321 --clear-groups "$@"; }
install -d -o 4321 /tmp/user
echo "store: $(as_user jitcache stats | sed -n 's/^store  *//p')"
for run in cold warm; do
  : >"$COUNTER_LOG"
  result=$(as_user env XDG_CACHE_HOME=/tmp/user jitcache run -- "$3" "$4")
  echo "$run: $result, $(grep -c '^build' "$COUNTER_LOG") compiled"
done
jitcache stop >&2
wait

dpkg --purge jitcache >&2
echo "left: $(find /etc /usr/bin /usr/lib/systemd /var/cache -name '*jitcache*')."
