LONG_PARTS += kubernetes nfs

kubernetes.tests := test(/^registry::|^site::containers::pods/)
kubernetes.setup := kubernetes

nfs.tests := test(/^site::nfs::/)
nfs.setup := nfs
