#!/usr/bin/env bash
#SBATCH --nodes=8
#SBATCH --ntasks-per-node=4
#
# Runs a program so that the whole job, and every later one, compiles each kernel once.
# It needs no administrator: jitcache only has to be on PATH on every node.
#
#   sbatch job.sh ./app ARGUMENT...
set -euo pipefail

# A folder that all nodes see and only you can write to, or s3://BUCKET/PREFIX. A system's
# daemon has its own.
if [ ! -S /run/jitcache/jitcache.sock ]; then
  export JITCACHE_REMOTE=${JITCACHE_REMOTE:-file://$HOME/.cache/jitcache-remote}
fi

# `jitcache run` goes inside srun. The first task on a node starts that node's daemon, on a local
# disk, and each task waits for its uploads before Slurm kills the daemon with the step.
srun jitcache run -- "$@"
