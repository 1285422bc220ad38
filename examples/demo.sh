#!/usr/bin/env bash
# Times an example without a cache, cold, warm, and with the vendor's own cache. `make demo` and
# `make demo-sycl` run it. Everything that it writes is in a temporary folder, the store included.
#
#   examples/demo.sh opencl|sycl FOLDER_WITH_JITCACHE
set -euo pipefail
export LC_ALL=C

examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
toolchain=$("$examples/../deploy/setup.sh" --where)
binaries=$(cd "$2" && pwd)
scratch=$(mktemp -d /tmp/jitcache-demo.XXXXXX)
daemon=
trap '[ -z "$daemon" ] || { kill "$daemon" && wait "$daemon"; } || true; rm -rf "$scratch"' EXIT

fail() {
  echo "demo: $*" >&2
  exit 1
}

case $1 in
opencl)
  prefix=$toolchain/opencl flags=() vendor=PoCL
  if [ -f "$prefix/.pins" ]; then
    flags=(-I"$prefix/include" -L"$prefix/lib" "-Wl,-rpath,$prefix/lib")
  else
    prefix=
  fi
  export OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors/pocl.icd
  cc -O2 -Wall "$examples/tune.c" "${flags[@]}" -lOpenCL -o "$scratch/example"
  program=("$scratch/example" "$examples/tune.cl")
  vendor_cache=(POCL_KERNEL_CACHE=1)
  echo "examples/tune.c: OpenCL on PoCL"
  ;;
sycl)
  prefix=$toolchain/sycl vendor=DPC++
  [ -f "$prefix/.pins" ] || fail "DPC++ is not installed: run deploy/setup.sh sycl"
  export OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors/intel-ocl-cpu.icd ONEAPI_DEVICE_SELECTOR=opencl:cpu
  ICPXCFG=$prefix/bin/x86_64-conda-linux-gnu-icpx.cfg PATH=$prefix/bin:$PATH \
    icpx -fsycl -Wall "$examples/pendulum.cpp" -L"$prefix/lib" "-Wl,-rpath,$prefix/lib" -o "$scratch/example"
  program=("$scratch/example")
  export SYCL_CACHE_PERSISTENT=0
  vendor_cache=(SYCL_CACHE_PERSISTENT=1)
  echo "examples/pendulum.cpp: SYCL on Intel's CPU runtime"
  ;;
*) fail "there is no example '$1': choose opencl or sycl" ;;
esac

export JITCACHE_ENDPOINT=unix:$scratch/socket
unset JITCACHE_DISABLE JITCACHE_MODE JITCACHE_REMOTE
"$binaries/jitcached" --dir "$scratch/store" --listen "$JITCACHE_ENDPOINT" 2>"$scratch/log" &
daemon=$!
until [ -S "$scratch/socket" ]; do
  kill -0 "$daemon" 2>/dev/null || fail "$(cat "$scratch/log")"
  sleep 0.05
done

# measure NAME FOLDER COMMAND...: runs COMMAND with the vendor's cache in FOLDER, and sets $seconds.
measure() {
  local start=$EPOCHREALTIME output
  output=$(POCL_CACHE_DIR=$scratch/$2 SYCL_CACHE_DIR=$scratch/$2 "${@:3}")
  seconds=$(awk "BEGIN { print $EPOCHREALTIME - $start }")
  [ "$output" = "${expected:=$output}" ] || fail "'$1' printed '$output' and not '$expected'"
  printf '  %-26s %6.2f s   %s\n' "$1" "$seconds" "$output"
}

echo "Each run starts with $vendor's own cache empty, as in a new container."
measure "without jitcache" kept env "${vendor_cache[@]}" "${program[@]}"
uncached=$seconds
measure "jitcache run, cold" cold "$binaries/jitcache" run -- "${program[@]}"
cold=$seconds
measure "jitcache run, warm" warm "$binaries/jitcache" run --summary-file "$scratch/summary" -- "${program[@]}"
grep -q '"hit_rate": *1' "$scratch/summary" || fail "the warm run was not all hits: $(cat "$scratch/summary")"
awk "BEGIN { printf \"The warm run was %.0f times faster than the cold one, and %.0f times faster than without jitcache.\n\",
  $cold / $seconds, $uncached / $seconds }"
echo
echo "For comparison, where $vendor's own cache is on and its folder survives from the first run:"
measure "$vendor's cache, warm" kept env "${vendor_cache[@]}" "${program[@]}"
echo
"$binaries/jitcache" stats
