"""What generated code may assume about the processor that runs it."""

from __future__ import annotations

from typing import NamedTuple


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def is_macos(self) -> bool:
        return "-apple-" in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        """How many vectors a CPU holds."""
        return 32 if self.is_arm or self.vector_bytes == 64 else 16

    @property
    def converts_float16(self) -> bool:
        """Without the instructions, LLVM would call a helper that may not be linked."""
        return "f16c" in self.features or self.is_arm or self.is_gpu

    @property
    def fuses_multiply_add(self) -> bool:
        """Whether a CPU has the instruction."""
        return "fma" in self.features or self.is_arm

    @property
    def rounds_floats(self) -> bool:
        return not self.is_x86 or "sse4.1" in self.features

    def lanes(self, itemsize: int) -> int:
        """For each turn of a simple loop. With one register of NEON, half of that loop would be counting."""
        return max((32 if self.is_arm and itemsize > 1 else self.vector_bytes) // itemsize, 1)

    def masks(self, itemsize: int) -> bool:
        """Whether one instruction loads or stores part of a vector of such elements."""
        return itemsize <= 8 and ("avx512bw" in self.features or ("avx2" in self.features and itemsize >= 4))

    def gathers(self, itemsize: int) -> bool:
        """Whether one instruction loads or stores a vector of such elements, each at its own address."""
        return "avx512bw" in self.features and itemsize in (4, 8)

    def packs(self, itemsize: int) -> bool:
        """Whether one instruction moves the chosen lanes of a vector of such elements to its start."""
        return itemsize <= 8 and ("avx512bw" if itemsize >= 4 else "avx512vbmi2") in self.features
