#!/usr/bin/env bash
# Builds the .tar.gz, the .deb, the .rpm and the wheel into target/dist/. `make package` sets up, and runs this.
set -euo pipefail
umask 022
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cargo=${CARGO:-cargo}
machine=$(uname -m)
dist=target/dist
work=$dist/work
binaries=target/package/release

# The packages go to clusters and containers that are older than the machine that builds them.
compilers=$(deploy/setup.sh --where)/package/bin/$machine-conda-linux-gnu
if [ -x "$compilers-gcc" ]; then
  export CC=$compilers-gcc CXX=$compilers-g++
  export "CARGO_TARGET_${machine^^}_UNKNOWN_LINUX_GNU_LINKER=$CC"
fi
"$cargo" build --release --locked --target-dir target/package

version=$("$binaries/jitcache" --version)
version=${version#* }
glibc=$(readelf --version-info "$binaries"/{jitcache,jitcached,libjitcache.so} |
  grep -oP 'Name: GLIBC_\K[0-9.]+' | sort --version-sort | tail -n 1)

# The crates that are linked in, each with the licences and notices that it ships.
licences() {
  local name version terms file
  "$cargo" tree --locked --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    grep -v -e '^jitcache' -e '^$' -e '(\*)$' | sort -u | while read -r name version terms; do
    printf '==== %s %s: %s\n\n' "$name" "$version" "$terms"
    (
      sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
      cd "${sources[0]}"
      find . -maxdepth 3 -type f -regextype egrep -iregex '.*/(licen[cs]e|copying|notice)[^/]*' |
        sort | while read -r file; do
        printf -- '---- %s\n%s\n\n' "${file#./}" "$(<"$file")"
      done
    )
  done
}

# lay_out PREFIX FOLDER
lay_out() {
  deploy/install.sh "$binaries" "$1" "$2"
  licences >"$2/share/doc/jitcache/crates.txt"
}

make_tarball() {
  local name=jitcache-$version-$machine-linux
  lay_out /usr/local "$work/$name"
  tar --create --gzip --file "$dist/$name.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner \
    --directory "$work" "$name"
}

make_deb() {
  local root=$work/deb
  lay_out /usr "$root/usr"
  mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
  gzip -9n "$root"/usr/share/man/man?/*
  install -D --mode=644 --target-directory="$root/etc/jitcache" deploy/jitcached.toml
  local script size
  size=$(du -sk "$root" | cut -f 1)
  for script in postinst prerm postrm; do
    install -D --mode=755 "deploy/debian/$script.sh" "$root/DEBIAN/$script"
  done
  echo /etc/jitcache/jitcached.toml >"$root/DEBIAN/conffiles"
  echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
  sed -e "s/@VERSION@/$version/; s/@GLIBC@/$glibc/; s/@SIZE@/$size/" \
    -e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/" deploy/debian/control >"$root/DEBIAN/control"
  # Older versions of dpkg read no zstd.
  dpkg-deb --root-owner-group -Zxz --build "$root" "$dist" >/dev/null
}

make_rpm() {
  local root=$PWD/$work/rpm
  lay_out /usr "$root/usr"
  install -D --mode=644 --target-directory="$root/etc/jitcache" deploy/jitcached.toml
  rpmbuild --quiet -bb --define "_topdir $PWD/$work/rpmbuild" --define "_rpmdir $PWD/$dist" \
    --define "version $version" --define "glibc $glibc" --define "staged $root" deploy/jitcache.spec
}

# The commands go into the environment's bin/, and find their libraries in its lib/.
make_wheel() {
  local root=$work/wheel whole=$work/for-wheel
  local data=$root/jitcache-$version.data info=$root/jitcache-$version.dist-info
  lay_out /usr/local "$whole"
  mkdir -p "$data/data/lib" "$info"
  mv "$whole/bin" "$data/scripts"
  cp -r "$whole/lib/jitcache-python/jitcache" deploy/wheel/jitcache.pth "$root"
  mv "$whole"/lib/*jitcache* "$data/data/lib"
  mv "$whole"/share/doc/jitcache/{LICENSE,crates.txt} "$info"
  sed "s/@VERSION@/$version/" deploy/wheel/METADATA | cat - README.md >"$info/METADATA"
  printf '%s\n' "Wheel-Version: 1.0" "Generator: jitcache" "Root-Is-Purelib: false" \
    "Tag: py3-none-manylinux_${glibc//./_}_$machine" >"$info/WHEEL"
  "$wheel" pack --dest-dir "$dist" "$root" >/dev/null
}

rm -rf "$dist"
make_tarball
wheel=$(deploy/setup.sh --where)/wheel/bin/wheel
if [ -x "$wheel" ]; then
  make_wheel
else
  echo "package: deploy/setup.sh could not install \`wheel\`, so no wheel is made" >&2
fi
if command -v dpkg-deb >/dev/null; then
  make_deb
else
  echo "package: there is no dpkg-deb, so no .deb is made" >&2
fi
if command -v rpmbuild >/dev/null; then
  make_rpm
else
  echo "package: there is no rpmbuild, so no .rpm is made" >&2
fi
rm -rf "$work"
echo "These need glibc $glibc:"
ls -1 "$dist"/*
