# An image with jitcache in /opt/jitcache, for Kubernetes and for COPY --from.
#
#   make package
#   docker build --file deploy/Dockerfile --tag REGISTRY/jitcache:VERSION target/dist

FROM debian:12-slim
# The certificates are for object stores behind https://.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/dist \
    mkdir /opt/jitcache \
 && tar --extract --gzip --strip-components=1 --directory=/opt/jitcache \
        --file /dist/jitcache-*-linux.tar.gz
ENV PATH=/opt/jitcache/bin:$PATH
CMD ["jitcached", "--shared", "--dir=/var/cache/jitcache", "--listen=unix:/run/jitcache/jitcache.sock"]
