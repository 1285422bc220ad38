"""TileLang: kernels and autotuning results."""
