# shellcheck shell=bash
# Intel's GPU driver, which compiles without a GPU, with ocloc and the Level Zero loader and headers.

debian_packages intel-opencl-icd libze-dev || left_out "Intel's GPU driver is left out"
