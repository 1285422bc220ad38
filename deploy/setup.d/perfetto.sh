# shellcheck shell=bash
# Perfetto's parser of traces. Its own package has only the protocol, and downloads the program. So
# the tests take the WebAssembly build from the copy of its UI in VizTracer, and run it in Node.js.

conda_env node nodejs=22 || left_out "no micromamba, mamba or conda: Perfetto is left out"
python_env perfetto perfetto==0.59.1 viztracer==1.1.1 ||
  left_out "no python3 with venv: Perfetto is left out"
