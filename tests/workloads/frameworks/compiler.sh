#!/bin/sh
# A compiler that counts as counter.py does. It is called by a link with the real one's name.
name=${0##*/}
case " $* " in
*" -o "*)
  echo "$name" >>"$COUNTER_LOG"
  while [ -e "${COUNTER_STALL:-}" ]; do sleep 0.05; done
  ;;
esac
case $name in
ptxas) exec "$COUNTER_PTXAS" "$@" ;;
*) exec "/usr/bin/$name" "$@" ;;
esac
