"""JAX under `jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.base import Peer, unchanged
from benchmarks.peers.with_numpy import NumPy

jax.config.update("jax_enable_x64", True)  # the same int64 indices as everyone else
jax.config.update("jax_cpu_enable_async_dispatch", False)  # each call is awaited, so a hand-over only costs


def reduce_window(combine, x, fill, axes, window, stride, padding):
    def per_axis(pooled, other):
        return [pooled if axis in axes else other for axis in range(x.ndim)]

    geometry = per_axis(window, 1), per_axis(stride, 1), per_axis((padding, padding), (0, 0))
    return jax.lax.reduce_window(x, np.array(fill, x.dtype), combine, *geometry)


class Jitted(Peer):
    def array(self, x):
        return jnp.array(x, device=jax.devices(self.device)[0])

    def bind(self, spelled):
        compiled, operands = jax.jit(spelled.__call__), [self.array(x) for x in self.operands]
        return lambda: jax.block_until_ready(compiled(*operands)), unchanged


class Jax(Jitted, NumPy):
    xp = jnp
    tanh = staticmethod(jnp.tanh)
    sigmoid = staticmethod(jax.nn.sigmoid)
    erf = staticmethod(jax.lax.erf)
    gelu = staticmethod(partial(jax.nn.gelu, approximate=False))

    def window_sum(self, x, **geometry):
        return reduce_window(jax.lax.add, x, 0, **geometry)

    def window_max(self, x, lowest, **geometry):
        return reduce_window(jax.lax.max, x, lowest, **geometry)

    def scatter(self, planes, indices, values):
        return jnp.put_along_axis(planes, indices, values, axis=2, inplace=False)

    def gather(self, axis):
        return partial(jnp.take, axis=axis, mode="clip")

    def gather_elements(self, axis):
        return partial(jnp.take_along_axis, axis=axis, mode="clip")

    def ragged_bags(self):
        def bags(table, indices, offsets):
            bag = jnp.zeros_like(indices).at[offsets[1:]].set(1).cumsum()
            rows = self.gather(0)(table, indices)
            return jax.ops.segment_sum(rows, bag, len(offsets), indices_are_sorted=True)

        return bags
