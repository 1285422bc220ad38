# shellcheck shell=bash disable=SC2154
# Mesa's rusticl, which runs on the CPU. It comes from Debian 13 with all that it needs, and is only
# unpacked: as a system's driver it would appear in every OpenCL program.

unpack_trixie() (
  is_current "$@" && return
  say "unpacking ${*:2}"
  rm -rf "${toolchain:?}/$1"
  mkdir -p "$toolchain/$1"/apt/{lists/partial,archives/partial,parts}
  cd "$toolchain/$1/apt" || return
  apt-get indextargets --format "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] \$(REPO_URI)" \
    'Label: Debian' | sed -n '1s/$/ trixie main/p' >sources.list
  apt=(apt-get --quiet=2 -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/parts"
    -o "Dir::State::Lists=$PWD/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$PWD"
    -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2 || return
  "${apt[@]}" install --download-only --no-install-recommends "${@:2}" >&2 || return
  for package in archives/*.deb; do dpkg-deb --extract "$package" .. || return; done
  rm -r "$PWD"
  echo "${*:2}" >"$toolchain/$1/.pins"
)

# rusticl looks for the first at a fixed path.
if ! debian_packages libclc-15 || ! unpack_trixie rusticl mesa-opencl-icd ocl-icd-libopencl1 libclang-common-19-dev; then
  left_out "rusticl needs Debian, and is left out"
else
  # It looks for Clang's headers two folders above the library.
  ln -sfn llvm-19/lib "$toolchain/rusticl/usr/lib/lib"
fi
