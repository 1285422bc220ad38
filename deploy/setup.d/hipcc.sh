# shellcheck shell=bash
# AMD's compiler for HIP, for the long suite.

debian_packages hipcc || left_out "hipcc is left out"
