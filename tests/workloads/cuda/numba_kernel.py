"""A kernel that Numba compiles through libNVVM."""

import numpy
from numba import cuda


@cuda.jit
def square(values):
    values[cuda.grid(1)] **= 2


on_device = cuda.to_device(numpy.arange(128 * 256, dtype=numpy.int64))
square[128, 256](on_device)
print(on_device.copy_to_host().sum())
