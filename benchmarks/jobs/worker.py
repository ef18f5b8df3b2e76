"""The process of a peer of the jobs."""

import pkgutil
import sys

from benchmarks import worker

PEERS = {
    "xops": "with_xops:Xops",
    "xops-torch": "with_xops_on_torch:XopsOnTorch",
    "opencv": "with_opencv:OpenCv",
    "xarray": "with_xarray:Xarray",
    "xarray+bottleneck": "with_xarray:WithBottleneck",
    "scipy": "with_scipy:SciPy",
    "bottleneck": "with_bottleneck:Bottleneck",
    "tinybrain": "with_tinybrain:Tinybrain",
}


def load(name: str, device: str) -> type:
    return pkgutil.resolve_name(f"benchmarks.jobs.{(PEERS | {'exact': 'with_scipy:Exact'})[name]}")


if __name__ == "__main__":
    worker.serve(worker.Session(*sys.argv[1:], load))
