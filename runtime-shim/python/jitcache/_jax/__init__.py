"""JAX: executables."""
