"""The gguf package's quantizers, which are NumPy."""

from functools import partial

import gguf

from benchmarks.jobs.quantization import Quantizer
from benchmarks.peers.base import Unsupported


class Gguf(Quantizer):
    def codec(self, name):
        if name not in ("q8_0", "q4_0"):
            raise Unsupported(name)
        qtype = gguf.GGMLQuantizationType[name.upper()]
        return partial(gguf.quantize, qtype=qtype), partial(gguf.dequantize, qtype=qtype)
