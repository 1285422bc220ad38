#!/bin/sh
# For torchrun --no-python. Makes each rank a node, with the daemon, folder and log that
# NODE_<rank> holds.
node=$(printenv "NODE_$RANK")
JITCACHE_ENDPOINT=unix:$node/socket TMPDIR=$node/tmp COUNTER_LOG=$node/calls exec "$@"
