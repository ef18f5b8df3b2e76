"""CuPy. It takes over NumPy's functions when they are given its arrays, so it keeps NumPy's spellings."""

import cupy
from cupyx.scipy.special import erf

from benchmarks.peers.base import Peer
from benchmarks.peers.with_numpy import NumPy
from benchmarks.peers.with_xops import Xops


class OnCuPyArrays(Peer):
    def array(self, x):
        return cupy.asarray(x)

    def to_numpy(self, result):
        return cupy.asnumpy(result)

    def synchronize(self):
        cupy.cuda.get_current_stream().synchronize()


class CuPy(OnCuPyArrays, NumPy):
    xp = cupy

    def quantize_rows(self, scale):
        return super().quantize_rows(self.array(scale))

    def quantize_blocks(self, scale, block):
        return super().quantize_blocks(self.array(scale), block)

    def erf(self, x):
        return erf(x)


class XopsOnCuPy(OnCuPyArrays, Xops):
    pass
