#!/bin/sh
set -e

if [ "$1" = configure ]; then
  systemd-sysusers /usr/lib/sysusers.d/jitcache.conf
  # A new installation counts as enabled. An administrator's `systemctl disable` outlasts upgrades.
  if deb-systemd-helper --quiet was-enabled jitcached.socket; then
    deb-systemd-helper enable jitcached.socket >/dev/null
  else
    deb-systemd-helper update-state jitcached.socket >/dev/null
  fi
  if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    deb-systemd-invoke start jitcached.socket || true
    deb-systemd-invoke try-restart jitcached.service || true
  fi
fi
