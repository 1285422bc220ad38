//! Triton, torch.compile and JAX, on the CPU. Hits are proved by counting their real compiles.

#[macro_use]
mod node;

mod differential;
mod inference;
mod jax;
mod starting;
mod torch;
mod triton;
mod tuning;
mod warp;
