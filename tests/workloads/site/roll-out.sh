# shellcheck shell=bash disable=SC2016

page install-1
echo "socket: $(systemctl is-enabled jitcached.socket) $(systemctl is-active jitcached.socket)"
echo "trial: $(as alice "$(<page/try-it-1.sh)" 2>&1 | tee -a /dev/stderr | grep -o '[0-9]* audit, [0-9]* mismatches')"
echo "daemon: $(ps -o user= -C jitcached)"

page roll-it-out-1
echo "alice logs in: $(counted alice ./app)"
echo "bob logs in: $(counted bob ./app)"
echo "bob again: $(counted bob ./app)"
as bob "$(<page/opting-out-1.sh)"
echo "bob opts out: $(counted bob ./app), $(as bob 'echo "LD_PRELOAD=$LD_PRELOAD"')"
said=$(as alice 'JITCACHE_REMOTE=file:///tmp/remote jitcache run true' 2>&1)
echo "a remote of one's own: $(grep -o 'JITCACHE_REMOTE has no effect' <<<"$said")"

page report-1
echo "in the report: $(jitcache usage --by user --csv | grep -o 'uid:[0-9]*' | sort | xargs)"
echo "in bob's: $(as bob 'jitcache usage --by user --csv' | grep -o 'uid:[0-9]*' | xargs)"

systemctl stop jitcached.socket jitcached.service
echo "no service: $(counted alice 'jitcache run ./app'), $(pgrep --count jitcached) daemons"
systemctl start jitcached.socket jitcached.service

page the-way-back-2
echo "afterwards: $(counted alice ./app), $(as alice 'echo "LD_PRELOAD=$LD_PRELOAD"')"
left
