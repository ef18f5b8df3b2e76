"""torchao's microscaling formats, eager and compiled."""

import torch
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

from benchmarks.jobs.quantization import Quantizer
from benchmarks.peers.base import Unsupported
from benchmarks.peers.with_torch import Compiled, OnTensors

ELEMENTS = {"mxfp4": torch.float4_e2m1fn_x2, "mxfp8": torch.float8_e4m3fn}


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

        def there(x):  # Inductor cannot compile e8m0 for a CPU
            scale, data = mx_tensor.to_mx(x, dtype, 32)
            return data, scale.view(torch.uint8)

        return there, lambda q: mx_tensor.to_dtype(*q, dtype, 32, torch.float32)


class CompiledTorchao(Torchao):
    compile = Compiled.compile
