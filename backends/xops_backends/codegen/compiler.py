"""Whether kernels can be compiled at all."""

from __future__ import annotations

import functools

from xops import _forks
from xops._ir.element import Unsupported


@functools.cache
def why_missing() -> str | None:
    """Why there is no compiler, or None if there is one."""
    try:
        _forks.imported("llvmlite.binding")
    except (ImportError, OSError) as failure:  # the latter if its shared library does not load
        return f"llvmlite cannot be imported: {type(failure).__name__}: {' '.join(str(failure).split())}"
    return None


def check() -> None:
    if reason := why_missing():
        raise Unsupported(reason)
