# deploy/package.sh defines the version, the glibc that is needed, and the folder that it has staged.
%global __os_install_post %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
# Older versions of rpm read no zstd.
%global _binary_payload w6.xzdio

Name: jitcache
Version: %{version}
Release: 1
Summary: Cache of the compiles of GPU programs
License: Apache-2.0
# The empty 32-bit stub needs nothing, and any Python will do.
AutoReqProv: no
Requires: glibc >= %{glibc}, libgcc, systemd

%description
GPU programs compile their kernels when they start. jitcache keeps the results
in one service, so that each is built once. The programs need no change.

%install
cp -a "%{staged}/." "%{buildroot}"

%post
systemd-sysusers /usr/lib/sysusers.d/jitcache.conf
if [ "$1" = 1 ]; then systemctl --quiet enable jitcached.socket; fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  if [ "$1" = 1 ]; then systemctl start jitcached.socket; fi
  systemctl try-restart jitcached.service
fi
exit 0

%preun
if [ "$1" = 0 ]; then systemctl --quiet disable --now jitcached.socket jitcached.service; fi
exit 0

%files
%dir /etc/jitcache
%config(noreplace) /etc/jitcache/jitcached.toml
/usr/bin/*
/usr/include/*
/usr/lib/*jitcache*
/usr/lib/{cmake,pkgconfig,sysusers.d}/*
/usr/lib/systemd/*/*
/usr/share/jitcache
/usr/share/doc/jitcache
/usr/share/{bash-completion,fish,man,zsh}/*/*
