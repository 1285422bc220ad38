# shellcheck shell=bash
# Other people's OpenCL programs, for the long suite.

debian_packages pocl-opencl-icd ocl-icd-opencl-dev piglit clblast-tests hashcat ||
  left_out "piglit, CLBlast, hashcat and the system's PoCL are left out"
python_env pyopencl pyopencl==2026.1.5 mako==1.4.3 ||
  left_out "no Python with venv: pyopencl is left out"
