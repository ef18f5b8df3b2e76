"""torchao's microscaling formats, eager and compiled."""

import torch
from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

from benchmarks.jobs.quantization import Quantizer
from benchmarks.peers.base import Unsupported
from benchmarks.peers.with_torch import Compiled, OnTensors

ELEMENTS = {"mxfp4": torch.float4_e2m1fn_x2, "mxfp8": torch.float8_e4m3fn}
DTYPE_TO_CPP.setdefault(torch.float8_e8m0fnu, "uint8_t")  # or Inductor refuses these scales on a CPU


def to_nvfp4(x):
    overall = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
    return nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=overall)


class Torchao(OnTensors, Quantizer):
    def codec(self, name):
        if name == "nvfp4":
            return to_nvfp4, lambda q: q.dequantize(torch.float32)
        if name not in ELEMENTS:
            raise Unsupported(name)
        dtype = ELEMENTS[name]
        return (
            lambda x: mx_tensor.to_mx(x, dtype, 32),
            lambda q: mx_tensor.to_dtype(q[1], q[0], dtype, 32, torch.float32),
        )


class CompiledTorchao(Torchao):
    compile = Compiled.compile
