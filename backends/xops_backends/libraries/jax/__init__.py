"""JAX arrays, which take the portable route under `jax.jit`."""
