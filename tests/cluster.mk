LONG_PARTS += cluster soak

soak.tests := binary(cluster) & test(/soak$$/)
cluster.tests := (binary(cluster) | binary(daemon) | test(/^cache::simulation::/)) - ($(soak.tests)) - test(/^(registry|nfs)::/)
cluster.setup := azurite
