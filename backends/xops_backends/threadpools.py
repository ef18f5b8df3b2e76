"""Lets threadpoolctl see and limit xops' threads, whichever of the two is imported first."""

from __future__ import annotations

import contextlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from xops_backends import threads

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "xops"
        # A pool must belong to a loaded shared library. xops has none, so it names NumPy's.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return threads.allowed()

        def set_num_threads(self, count: int) -> None:
            # Leaving a block restores the old number, which must not freeze the default.
            threads.set_limit(None if count == threads.cpus() else max(count, 1))

        def get_version(self) -> str:
            return sys.modules["xops"].__version__

    threadpoolctl.register(Controller)
    with contextlib.suppress(AttributeError):  # it may remember that the library had no pool
        threadpoolctl._CDLL_CACHE._controller_cache.clear()


class _RegisteringLoader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _register(module)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == _NAME else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _RegisteringLoader(name, spec.loader.path)
        return spec


def announce() -> None:
    """Register now if threadpoolctl is in use, or else when it is imported: it has no plug-in mechanism."""
    if _NAME not in sys.modules:
        sys.meta_path.insert(0, _Finder())
    elif hasattr(sys.modules[_NAME], "register"):
        _register(sys.modules[_NAME])
