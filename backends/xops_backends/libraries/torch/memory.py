"""Whether a tensor's storage holds its elements. It may have been shrunk or freed, as FSDP does."""

from __future__ import annotations

import operator

import torch

from xops_backends.libraries.torch.private import is_transforming, is_wrapper, is_zeros


def extent(x: torch.Tensor) -> int:
    """The bytes from the start of the first element to the end of the last."""
    if not x.numel():
        return 0
    strides = x.stride()
    return (sum(map(operator.mul, x.shape, strides)) - sum(strides) + 1) * x.itemsize


def shortfall(x: torch.Tensor) -> str | None:
    """What the storage of `x` lacks, if it has real memory and too little."""
    if is_transforming():
        return None
    try:  # the usual case first, since a call with a list among its operands asks every time
        if x.is_contiguous() and not x.storage_offset() and x.nbytes <= x.untyped_storage().nbytes():
            return None
    except RuntimeError:  # it has no storage
        return None
    has_own_dispatch = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if has_own_dispatch or not (x.is_cpu or x.is_cuda) or is_wrapper(x) or is_zeros(x):
        return None
    needed, held = x.storage_offset() * x.itemsize + extent(x), x.untyped_storage().nbytes()
    if needed <= held or not x.numel():
        return None
    return f"the storage of a tensor was shrunk or freed: it has {held} bytes, but the tensor needs {needed}"
