"""A weight matrix to each named format, and back. Results are compared as real values."""

from benchmarks.peers.base import Peer, Spelling
from benchmarks.workload import Array, Workload

REFERENCES = {"mxfp4": "torchao", "mxfp8": "torchao", "nvfp4": "torchao", "q8_0": "gguf", "q4_0": "gguf"}


def workloads():
    for name, reference in REFERENCES.items():
        for dims in ({"N": 768, "K": 24}, {"N": 4096, "K": 128}):
            for op in ("to", "from"):
                title = f"weights {op} {name}, {dims['N']} rows"
                weights, params = (Array("N K*32"),), {"name": name}
                yield Workload(
                    title, f"{op}_format", weights, dims, params, "quantization", reference=reference
                )


class Quantizer(Peer):
    """A peer whose `codec(name)` gives the functions that quantize and dequantize."""

    def to_format(self, name):
        there, back = self.codec(name)
        return Spelling(there, after=back)

    def from_format(self, name):
        there, back = self.codec(name)
        return Spelling(back, before=there)
