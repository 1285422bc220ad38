# shellcheck shell=bash disable=SC2154
# A C compiler whose output needs no more than glibc 2.28.

platform=linux-$(uname -m | sed s/x86_64/64/)
if tool conda package "gcc_impl_$platform=15.2.0" "gxx_impl_$platform=15.2.0" "sysroot_$platform=2.28"; then
  # It would make every program look for libraries in the toolchain.
  sed -i 's/%{!static:-rpath [^}]*}//' "$toolchain"/package/lib/gcc/*/*/specs
  link_cpp_statically package
else
  left_out "no micromamba, mamba or conda: the packages will need this machine's glibc"
fi
