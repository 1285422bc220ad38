#!/bin/sh
# Runs a command with the folders in $HIDDEN, one on each line, covered by empty ones.
# Start it under `unshare --mount`.
set -eu
printf '%s\n' "$HIDDEN" | while read -r folder; do
  [ ! -d "$folder" ] || mount -t tmpfs hidden "$folder"
done
exec "$@"
