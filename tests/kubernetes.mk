LONG_PARTS += kubernetes nfs

kubernetes.tests := test(/^registry::|^site::containers::pods/)
kubernetes.setup := kubernetes guest

nfs.tests := test(/^nfs::/)
nfs.setup := guest
