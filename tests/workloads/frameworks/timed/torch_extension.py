"""A CUDA extension of PyTorch, built at start-up."""

import torch
from torch.utils.cpp_extension import load_inline

DECLARATION = "torch::Tensor cubed(torch::Tensor x);"
DEFINITION = """
__global__ void cube(const float *x, float *y, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] = x[at] * x[at] * x[at];
}

torch::Tensor cubed(torch::Tensor x) {
  auto y = torch::empty_like(x);
  cube<<<(x.numel() + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
"""

extension = load_inline("cubes", DECLARATION, DEFINITION, functions=["cubed"])
x = torch.linspace(0, 2, 1000, device="cuda")
torch.testing.assert_close(y := extension.cubed(x), x**3)
print(y.sum().item())
