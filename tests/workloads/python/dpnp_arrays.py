"""Runs a few of dpnp's SYCL kernels."""

import dpnp

numbers = dpnp.arange(100, dtype="i4", device="cpu")
print(int(dpnp.sum(2 * numbers + 1)), int(dpnp.cumsum(numbers)[-1]), int(dpnp.sort(-numbers)[0]))
print(round(float(dpnp.sqrt(numbers.astype("f4"))[81])))
