"""torch.compile: graphs, C++ kernels and autotuning results. Its Triton kernels are Triton's."""
