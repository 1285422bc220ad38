# shellcheck shell=bash
# What a site turns jitcache on with.

{ conda_env shells tcsh=6.24.16 fish=4.6.0 && conda_env lmod lmod=8.7.25 &&
  conda_env modules environment-modules=5.1.1; } ||
  left_out "no micromamba, mamba or conda: the tests of csh, fish and the module file are left out"
