#!/bin/sh
# shellcheck shell=dash
# An NFS server, and two clients that each have a network of their own and default mount options.
# It prints a line `result NAME BUILDS` for each step of tests/tests/cluster/nfs.rs.
mkdir -p /export /var/lib/nfs/v4recovery
/bin/modprobe -a nfsd nfsv4 veth
printf 'root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n' >/etc/passwd

mount -t nfsd none /proc/fs/nfsd
mount -t tmpfs none /export
touch /var/lib/nfs/etab /etc/exports
exportfs -o rw,fsid=0,no_subtree_check '*:/export'
rpc.mountd --no-nfs-version 3
echo '-3 +4' >/proc/fs/nfsd/versions
echo 10 >/proc/fs/nfsd/nfsv4gracetime
echo 8 >/proc/fs/nfsd/threads
for client in 1 2; do
  /bin/ip netns add "client$client"
  /bin/ip link add "to$client" type veth peer name eth0 netns "client$client"
  /bin/ip address add "10.0.$client.1/24" dev "to$client"
  /bin/ip link set "to$client" up
  /bin/ip -n "client$client" address add "10.0.$client.2/24" dev eth0
  /bin/ip -n "client$client" link set eth0 up
  mkdir "/client$client"
  # A client's host name is its identity.
  hostname "client$client"
  nsenter --net="/run/netns/client$client" /bin/mount -i -t nfs4 "10.0.$client.1:/" "/client$client" \
    -o "vers=4.2,addr=10.0.$client.1,clientaddr=10.0.$client.2"
done
touch /client1/past-the-grace-period

# on CLIENT ARGUMENT...: jitcache, as that client's user.
on() {
  HOME=/tmp/home$1 XDG_RUNTIME_DIR=/tmp/home$1 JITCACHE_REMOTE=file:///client$1/store
  export HOME XDG_RUNTIME_DIR JITCACHE_REMOTE
  shift
  mkdir -p "$HOME" && chmod 700 "$HOME" && chown user "$HOME"
  /bin/setpriv --reuid 1000 --regid 1000 --clear-groups /bin/jitcache "$@"
}

# job CLIENT BUILDS [FLAG]: prints a line for each real build.
job() { on "$1" run ${3:+"$3"} -- /bin/job /bin/libjitcache.so "$2"; }

renew() {
  on "$1" stop >/dev/null
  rm -r "/tmp/home$1"
  on "$1" stats >/dev/null
}

together() {
  job 1 "$1" &
  job 2 "$1"
  wait
}

milliseconds() {
  start=$(awk '{ print $1 }' /proc/uptime)
  "$@" >/tmp/builds
  awk -v start="$start" '{ printf "%d", ($1 - start) * 1000 }' /proc/uptime
}

on 1 stats >/dev/null
on 2 stats >/dev/null
echo "result together $(together long:0:6:3000 | wc -l)"

# Listing a namespace would refresh a client's view of it, so this one gets too large to list.
cd /export/store/v1/uid-1000 || exit
awk 'BEGIN { for (n = 0; n < 256; n++) printf "%02x\n", n }' | xargs mkdir -p
awk 'BEGIN { for (n = 0; n < 10240; n++) printf "%02x/%02x%062d.records\n", n % 256, n % 256, n }' | xargs touch
chown 1000:1000 ./*
cd /
job 2 late:0:3:1000 --read-only >/dev/null
job 1 late:0:3:1000 >/dev/null
echo "result after-a-miss $(job 2 late:0:3:1000 --read-only | wc -l)"

job 1 late:0:3:1000 --rebuild >/dev/null
renew 2
echo "result replaced $(job 2 late:0:3:1000 | wc -l)"

rm -r /export/store
renew 1
renew 2
echo "result emptied $(together long:0:3:3000 | wc -l)"

alone=$(milliseconds on 1 run -- env -u JITCACHE_REMOTE /bin/job /bin/libjitcache.so alone:0:20:200)
healthy=$(milliseconds job 1 healthy:0:20:200)
/bin/ip link set to1 down
frozen=$(milliseconds job 1 frozen:0:20:200)
echo "result frozen $(wc -l </tmp/builds)"
echo "result frozen-again $(job 1 frozen:0:20:200 | wc -l)"
echo "ms with no store: $alone, with a healthy one: $healthy, with a frozen one: $frozen"
