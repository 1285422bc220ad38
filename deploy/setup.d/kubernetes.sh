# shellcheck shell=bash
# Kubernetes, Helm, and a container registry.

conda_env kubernetes-server kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm etcd coredns oras ||
  left_out "no micromamba, mamba or conda: the tests on Kubernetes are left out"
debian_packages docker-registry openssl apache2-utils time || left_out "the tests of a registry are left out"
