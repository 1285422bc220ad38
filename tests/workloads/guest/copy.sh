#!/bin/sh
# copy.sh ROOT PROGRAM...: fills ROOT with a shell, these programs, and the libraries that they need.
set -e
root=$1
shift
mkdir -p "$root/bin"
for program in /bin/busybox "$@"; do strip -o "$root/bin/${program##*/}" "$program"; done
ldd /bin/busybox "$@" | grep -o '/[^ ]* (' | tr -d '(' | sort -u | xargs cp -L --parents -t "$root"
for name in $(busybox --list); do [ -e "$root/bin/$name" ] || ln -s busybox "$root/bin/$name"; done
