# shellcheck shell=bash
# MinIO, a real S3 server for the cluster tests.

conda_env minio minio-server=2025.01.20.14.49.07 ||
  left_out "no micromamba, mamba or conda: the cluster tests run on file:// only"
