"""Warp without a GPU: compiles a module for each suffix, and prints a hash of its code."""

import hashlib
import os
import sys
import time

import warp as wp

wp.config.log_level = wp.LOG_WARNING


@wp.func_native('\n#include "value.h"\nreturn VALUE;')
def value() -> float: ...


@wp.kernel
def scale(points: wp.array(dtype=wp.vec3)):
    points[wp.tid()] = wp.normalize(points[wp.tid()]) * value()


wp.set_module_options({"fast_math": "FAST" in os.environ})
wp.init()
for suffix in sys.argv[1:]:
    start = time.perf_counter()
    (path,) = wp.compile_aot_module(scale.module, arch=90, use_ptx=suffix == "ptx")
    print(f"{time.perf_counter() - start} s", file=sys.stderr)
    print(suffix, hashlib.sha256(path.read_bytes()).hexdigest())
