LONG_PARTS += cluster soak

soak.tests := binary(cluster) & test(/soak$$/)
cluster.tests := (binary(cluster) | binary(daemon) | test(/^cache::simulation::/)) - ($(soak.tests)) - test(/^registry::/)
cluster.setup := azurite
