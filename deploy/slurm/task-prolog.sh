#!/bin/sh
# Turns jitcache on for every task, with the daemon of the task's own node. In slurm.conf:
#
#   TaskProlog=/usr/share/jitcache/slurm/task-prolog.sh
#
# Slurm ends a task whose prolog fails, so this one never does.
here=$(/bin/readlink -f "$0")
"${here%/*}/../../../bin/jitcache" env --site --shell slurm 2>/dev/null
exit 0
