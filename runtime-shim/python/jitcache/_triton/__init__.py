"""Triton: kernels, launchers and autotuning results."""
