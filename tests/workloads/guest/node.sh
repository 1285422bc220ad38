#!/bin/sh
# A Kubernetes node. tests/workloads/kubernetes/cluster.py puts its settings and images into /node.
/bin/modprobe -a virtio_pci virtio_net overlay br_netfilter nf_conntrack nf_conntrack_netlink nf_tables
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /var && mount -t tmpfs -o size=4G var /var
mount --make-rshared /
hostname localhost
echo '127.0.0.1 localhost' >/etc/hosts
echo 'root:x:0:0::/:/bin/sh' >/etc/passwd
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
echo 1 >/proc/sys/net/ipv4/ip_forward
nft 'add table pods; add chain pods out { type nat hook postrouting priority 100; }'
nft 'add rule pods out oifname eth0 masquerade'

cd /node || exit
containerd --config containerd.toml --log-level warn &
for image in *.tar; do ctr --connect-timeout 1m --namespace k8s.io images import "$image"; done
coredns -conf Corefile &
kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --conntrack-max-per-core 0 &
kubelet --kubeconfig kubeconfig --config kubelet.json --node-ip 10.0.2.15
