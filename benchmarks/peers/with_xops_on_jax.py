"""The same xops calls under `jax.jit`, where they take the portable route."""

import xops
from benchmarks.peers.base import Spelling
from benchmarks.peers.with_jax import Jitted
from benchmarks.peers.with_xops import Xops


class XopsOnJax(Jitted, Xops):
    def bind(self, spelled):
        def unwrapped(result):
            return result.data if isinstance(result, xops.QArray) else result

        return super().bind(Spelling(spelled, after=unwrapped))
