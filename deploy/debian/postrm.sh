#!/bin/sh
set -e

# The account stays, so that its id is never reused by somebody whom clients would then trust.
if [ "$1" = purge ]; then
  deb-systemd-helper purge jitcached.socket >/dev/null || true
  rm -rf /var/cache/jitcache
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
