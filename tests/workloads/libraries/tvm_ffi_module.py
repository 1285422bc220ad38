"""Builds a module with TVM-FFI, and prints a result and the seconds that the build took.

With `cuda` it has a kernel too, and is not loaded.
"""

import sys
import time

import tvm_ffi.cpp

HOST = "int add_one(int value) { return value + 1; }"
DEVICE = """
__global__ void fill(int *out) { out[threadIdx.x] = 7; }
void launch(int64_t address) { fill<<<1, 32>>>(reinterpret_cast<int *>(address)); }
"""

start = time.perf_counter()
if sys.argv[1:] == ["cuda"]:
    path = tvm_ffi.cpp.build_inline(
        "filling", cuda_sources=DEVICE, functions=["launch"], backend="cuda"
    )
    with open(path, "rb") as library:
        print(b"fill" in library.read())
else:
    print(tvm_ffi.cpp.load_inline("adding", cpp_sources=HOST, functions=["add_one"]).add_one(41))
print(time.perf_counter() - start, file=sys.stderr)
