# shellcheck shell=bash disable=SC2016

entries() { jitcache ls --json | grep -E '"(key|variant|namespace|bytes)"' | sort; }

dpkg --install old.deb >&2
echo 'max-size = "3GiB"' >>/etc/jitcache/jitcached.toml
as bob 'jitcache run ./app' >&2
mkfifo --mode=666 /tmp/ready /tmp/go
as alice 'jitcache run sh -ec "./app; : >/tmp/ready; : </tmp/go; ./app"' >job.out 2>job.err &
: </tmp/ready
before=$(entries)
echo "before: $(grep -c '"key"' <<<"$before") entries, $(jitcache usage >&2 || echo no) usage"

dpkg --install --force-confold jitcache_*.deb >&2
jitcache usage >&2
[ "$(entries)" != "$before" ] || same="the same ones"
damaged=$(jitcache verify --json | grep -oP '"removed_entries": \K\d+')
echo "after: $(entries | grep -c '"key"') entries, ${same:-others}, $damaged damaged"

: >/tmp/go
status=0
wait $! || status=$?
echo "the running job: $(xargs <job.out), status $status, $(grep . job.err || echo nothing) on standard error"
echo "its own setting: $(jitcache stats | grep -oP '^size .* of \K[^,]+')"
echo "bob: $(counted bob 'jitcache run ./app')"
echo "bob again: $(counted bob 'jitcache run ./app')"
page the-way-back-2
left
