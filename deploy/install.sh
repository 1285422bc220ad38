#!/usr/bin/env bash
# Lays out an installation. `make install` and both packages use it.
#
#   deploy/install.sh BINARIES PREFIX FOLDER
#
# BINARIES holds the built programs. The files go into FOLDER, and are meant to end up in PREFIX,
# which only the systemd units name.
set -euo pipefail
umask 022

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
binaries=$1 prefix=$2 folder=$3
if [ ! -x "$binaries/jitcache" ]; then
  echo "install: there is no $binaries/jitcache; run make build first" >&2
  exit 1
fi
version=$("$binaries/jitcache" --version)
version=${version#* }

# copy MODE TO FILE...: `install` replaces a file instead of writing into it, which would crash the
# programs that have it mapped.
copy() { install -D --mode="$1" --target-directory="$folder/$2" "${@:3}"; }

# write TO: standard input becomes this file.
write() { install -D --mode=644 /dev/stdin "$folder/$1"; }

# fill TO FROM INTO FILE...: copies with each FROM replaced by INTO.
fill() {
  local file text
  for file in "${@:4}"; do
    text=$(<"$file")
    write "$1/${file##*/}" <<<"${text//"$2"/"$3"}"
  done
}

shim=$checkout/runtime-shim/shim
copy 755 bin "$binaries/jitcache" "$binaries/jitcached"
copy 644 lib "$binaries/libjitcache.so"
"$binaries/jitcache" write-stub "$folder/lib"
python=$checkout/runtime-shim/python
for package in "$python/" "$python/jitcache/" "$python"/jitcache/_[a-z]*/; do
  copy 644 "lib/jitcache-python/${package#"$python/"}" "$package"*.py
done
copy 644 lib/jitcache-python/jitcache "$python/jitcache/py.typed"
copy 644 include "$shim"/include/*
fill lib/pkgconfig @VERSION@ "$version" "$shim"/pkgconfig/*
fill lib/cmake/jitcache @VERSION@ "$version" "$shim"/cmake/*

for scope in system user; do
  fill "lib/systemd/$scope" /usr/bin/jitcached "\"${prefix//%/%%}/bin/jitcached\"" \
    "$checkout/deploy/systemd/$scope"/*
done
write lib/sysusers.d/jitcache.conf <"$checkout/deploy/systemd/jitcache.sysusers"
copy 644 share/jitcache "$checkout"/deploy/{jitcached.toml,grafana-dashboard.json}
copy 644 share/jitcache/profile.d "$checkout"/deploy/profile.d/*
copy 755 share/jitcache/slurm "$checkout"/deploy/slurm/*
write "share/jitcache/modulefiles/jitcache/$version" <"$checkout/deploy/modulefile.tcl"
copy 644 share/doc/jitcache "$checkout"/{README.md,CHANGELOG.md,LICENSE}
copy 644 share/doc/jitcache/docs "$checkout"/docs/*

"$binaries/jitcache" completions bash | write share/bash-completion/completions/jitcache
"$binaries/jitcache" completions zsh | write share/zsh/site-functions/_jitcache
"$binaries/jitcache" completions fish | write share/fish/vendor_completions.d/jitcache.fish
"$binaries/jitcache" man "$folder/share/man/man1"
write share/man/man8/jitcached.8 <<ROFF
.TH JITCACHED 8 "" "jitcache $version"
.SH NAME
jitcached \\- store compiled GPU programs, so that each is built once
.SH DESCRIPTION
.nf
$(COLUMNS=72 "$binaries/jitcached" --help | sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e 's/^/\\\&/')
.fi
.SH SEE ALSO
.BR jitcache (1)
ROFF
