#!/bin/sh
# A ptxas that counts as counter.py does.
case " $* " in
*" -o "*)
  echo ptxas >>"$COUNTER_LOG"
  while [ -e "${COUNTER_STALL:-}" ]; do sleep 0.05; done
  sleep "${COUNTER_SLEEP:-0}"
  ;;
esac
exec "$COUNTER_PTXAS" "$@"
