# shellcheck shell=bash
# hipRTC, which compiles for AMD's GPUs without one.

conda_env hip hip-runtime-amd=6.3.3 rocm-comgr=6.3.3 || left_out "no conda: hipRTC is left out"
