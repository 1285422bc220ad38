# shellcheck shell=bash disable=SC2154
# A virtual machine's kernel and servers. They are unpacked and not installed, so that nothing starts
# on this machine.

servers=(nfs-kernel-server containerd runc containernetworking-plugins nftables)
if ! debian_packages qemu-system-x86 busybox kmod iproute2 libtirpc3 libwrap0 libxml2 libnftables1 libedit2; then
  left_out "the tests in a virtual machine are left out"
elif ! is_current guest "${servers[@]}"; then
  rm -rf "$toolchain/guest" && mkdir -p "$toolchain"/guest/{bin,lib} && cd "$toolchain/guest" || exit
  apt-get update --quiet=2 >&2
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2; exit }')
  apt-get download --quiet=2 -o APT::Sandbox::User=root "$kernel" "${servers[@]}" >&2
  for package in *.deb; do dpkg-deb --extract "$package" unpacked; done
  mv unpacked/boot/vmlinuz-* kernel
  mv "$(find unpacked -path '*lib/modules')" lib/
  depmod --basedir . "${kernel#linux-image-}"
  cp -L unpacked/usr/{bin/{containerd*,ctr},sbin/*,lib/cni/*} bin/
  rm -r unpacked ./*.deb
  echo "${servers[*]}" >.pins
fi
