# shellcheck shell=bash
# Programs of every kind that a site's login profile would preload the shim into.

hosts=(openmpi-bin libopenmpi-dev strace libjemalloc2 fakeroot make)
command -v javac >/dev/null || hosts+=(default-jdk-headless)
command -v node >/dev/null || hosts+=(nodejs)
command -v go >/dev/null || hosts+=(golang-go)
debian_packages "${hosts[@]}" || left_out "the gauntlet of hosts is left out"
