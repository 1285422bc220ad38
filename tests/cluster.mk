LONG_PARTS += cluster

cluster.tests := binary(cluster) | binary(daemon)
cluster.setup := azurite
