#!/bin/sh
# ocloc with a compiler's command line: ocloc.sh SOURCE OPTION… -o OUTPUT. It also leaves OUTPUT.spv.
set -eu
source=$1
shift
for argument; do
  shift
  case $argument in
    -o) set -- "$@" -output ;;
    /*) set -- "$@" "${argument##*/}" ;;
    *) set -- "$@" "$argument" ;;
  esac
done
exec ocloc compile -q -output_no_suffix -file "$source" "$@"
