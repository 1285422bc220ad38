"""Runs pyopencl's generated array kernels, one of which includes pyopencl's headers."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.clmath

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
numbers = cl_array.arange(queue, 100, dtype=np.int32)
print(cl_array.sum(2 * numbers + 1).get(), cl_array.cumsum(numbers).get()[-1])
waves = cl_array.to_device(queue, np.full(4, 3 + 4j, dtype=np.complex64))
print(round(float(abs(waves * waves).get()[0])), pyopencl.clmath.sqrt(abs(waves) - 1).get().round()[0])
