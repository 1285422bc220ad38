# shellcheck shell=bash disable=SC2154
# The releases, built from the history. Today's programs must open what they stored.

for commit in 296cf4a 76ee7c9; do
  released=$toolchain/released/$commit
  if is_current released/$commit $commit; then
    :
  elif git -C "$checkout" cat-file -e $commit 2>/dev/null; then
    say "building commit $commit"
    rm -rf "$released"
    mkdir -p "$released"/{source,bin}
    # With today's times, cargo takes nothing but the dependencies from the other release's build.
    git -C "$checkout" archive $commit | tar --extract --touch --directory "$released/source"
    "$released/source/deploy/setup.sh" build
    (cd "$released/source" && cargo build --quiet --locked --target-dir ../../target \
      --config 'profile.dev.package."*".opt-level=0')
    cp "$toolchain"/released/target/debug/{jitcache,jitcached,libjitcache.so} "$released/bin/"
    echo $commit >"$released/.pins"
  else
    left_out "the history lacks commit $commit (git fetch --unshallow): that release is left out"
  fi
done
rm -rf "$toolchain/released/target"
