"""Lets threadpoolctl see and limit xops' threads."""

from __future__ import annotations

import sys

import threadpoolctl

from xops._runtime import threads


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "xops"
    # A pool must belong to a loaded shared library. xops has none, so it names NumPy's.
    filename_prefixes = ("_multiarray_umath",)

    def get_num_threads(self) -> int:
        return threads.allowed()

    def set_num_threads(self, count: int) -> None:
        # Leaving a block restores the old number, which must not freeze the default.
        threads.set_limit(None if count == threads.default() else max(count, 1))

    def get_version(self) -> str:
        return sys.modules["xops"].__version__


def announce() -> None:
    threadpoolctl.register(_Controller)
