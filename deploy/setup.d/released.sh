# shellcheck shell=bash disable=SC2154
# The last release, built from the history. Today's programs must work with it and its data.

commit=76ee7c9e4b283e59261b4ec9c35e648ba88f6aed
released=$toolchain/released

if is_current released $commit; then
  :
elif git -C "$checkout" cat-file -e $commit 2>/dev/null; then
  say "building commit $commit"
  rm -rf "${released:?}"/{source,bin}
  mkdir -p "$released"/{source,bin}
  git -C "$checkout" archive $commit | tar -x -C "$released/source"
  "$released/source/deploy/setup.sh" build
  (cd "$released/source" && cargo build --quiet --workspace --locked --target-dir ../target)
  cp "$released"/target/debug/{jitcache,jitcached,libjitcache.so} "$released/bin/"
  rm -rf "$released/target"
  echo $commit >"$released/.pins"
else
  left_out "the history lacks commit $commit (git fetch --unshallow): the last release is left out"
fi
