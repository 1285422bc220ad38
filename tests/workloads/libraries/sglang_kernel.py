"""One of SGLang's own kernels, built by its JIT for a GPU that is made up.

It prints a hash of the library's instructions and constants.
"""

import hashlib
import os
import subprocess
from pathlib import Path

import torch

torch.cuda.get_device_capability = lambda *_: (int(os.environ.get("MAJOR", "9")), 0)

from sglang.kernels.ops.elementwise.add_constant import _jit_add_constant_module  # noqa: E402

_jit_add_constant_module(int(os.environ.get("SCALE", "2")))
(library,) = Path.home().glob(".cache/sglang/jit/**/*.so")
sections = ["-j.text", "-j.rodata", "-j.nv_fatbin"]
dump = subprocess.check_output(["objdump", "-s", *sections, library.name], cwd=library.parent)
print("result", hashlib.sha256(dump).hexdigest())
