"""``python -m xops`` prints what a bug report needs."""

from __future__ import annotations

import importlib
import importlib.util
import os
import platform
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import xops

_DEPENDENCIES = ("numpy", "ml_dtypes", "array_api_compat")
Samples = Iterator[tuple[str, Callable[[], Any]]]


def _numpy(numpy: ModuleType) -> Samples:
    yield "cpu", lambda: numpy.arange(4.0)


def _torch(torch: ModuleType) -> Samples:
    yield f"cpu ({torch.get_num_threads()} threads)", lambda: torch.arange(4.0)
    for i in range(torch.cuda.device_count()):
        yield f"cuda:{i} ({torch.cuda.get_device_name(i)})", lambda: torch.arange(4.0, device=f"cuda:{i}")  # noqa: B023


def _cupy(cupy: ModuleType) -> Samples:
    for i in range(cupy.cuda.runtime.getDeviceCount()):
        with cupy.cuda.Device(i):
            yield (
                f"cuda:{i} ({cupy.cuda.runtime.getDeviceProperties(i)['name'].decode()})",
                lambda: cupy.arange(4.0),
            )


def _jax(jax: ModuleType) -> Samples:
    for device in jax.local_devices():
        yield f"{device} (x64 {jax.config.jax_enable_x64})", lambda: jax.numpy.arange(4.0, device=device)  # noqa: B023


def _dask(dask: ModuleType) -> Samples:
    yield "cpu", lambda: importlib.import_module("dask.array").arange(4.0, chunks=2)


_LIBRARIES = {"numpy": _numpy, "torch": _torch, "cupy": _cupy, "jax": _jax, "dask": _dask}


def _library(name: str) -> Iterator[str]:
    """Its version, and for each device the route of a small pool, which is run and checked."""
    if importlib.util.find_spec(name) is None:
        yield f"{name}: not installed"
        return
    try:
        module = importlib.import_module(name)
        yield f"{name} {module.__version__}"
        for device, make in _LIBRARIES[name](module):
            x = make()
            route = xops.explain(xops.pool, x, "max", 2).splitlines()[0]
            found = [float(value) for value in xops.pool(x, "max", 2)]
            yield f"  {device}: {route}" + ("" if found == [1, 3] else f"; WRONG RESULT {found}")
    except Exception as failure:  # a broken installation is what a report is for
        yield f"  {name} failed: {type(failure).__name__}: {failure}"


def report() -> Iterator[str]:
    yield f"xops {xops.__version__}"
    yield f"{platform.python_implementation()} {platform.python_version()} on {platform.platform()}"
    yield ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in _DEPENDENCIES)
    yield from importlib.import_module("xops_backends.report").about_the_compiler()
    yield f"threads: {xops.get_num_threads()}, of {os.cpu_count()} CPUs"
    yield from (f"{name}={value}" for name, value in os.environ.items() if name.startswith("XOPS_"))
    for name in _LIBRARIES:
        yield from _library(name)


if __name__ == "__main__":
    for line in report():
        print(line, flush=True)  # so that a crash shows how far it got
