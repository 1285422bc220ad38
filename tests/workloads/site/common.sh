# shellcheck shell=bash
# What the scenarios share: two users, a program, and the manual's commands.

export DEBIAN_FRONTEND=noninteractive
trap 'journalctl --lines=30 --no-pager >&2' EXIT
systemctl start systemd-journald
ip link set lo up
useradd --create-home --shell /bin/bash --uid 4321 alice
useradd --create-home --shell /bin/bash --uid 4322 bob
printf '#!/bin/sh\nexec %s/compute "%s"\n' "$SANDBOX" "$(<kernel.cl)" >app
chmod +x app

sudo() { "$@"; }

# as USER COMMANDS: in a login shell.
as() {
  runuser --login "$1" --whitelist-environment=COUNTER_LOG,COUNTER_DRIVER,OCL_ICD_VENDORS,POCL_KERNEL_CACHE \
    --command "cd $SANDBOX; set -e; $2"
}

# page BLOCK: the administrator follows a block of docs/site.md, and agrees to every question.
page() {
  # shellcheck source=/dev/null
  . "page/$1.sh" >&2 <<<y
}

# counted USER COMMANDS: what they print, and how often the driver compiled meanwhile.
counted() {
  : >"$COUNTER_LOG"
  echo "$(as "$@" | xargs), $(grep -c '^build' "$COUNTER_LOG") compiled"
}

left() {
  echo "left: $(find /etc /run /usr/{bin,lib,share} /var/cache -name '*jitcache*' ! -path /run/jitcache)$(pgrep jitcached)."
}
