"""The process of a peer of the jobs."""

import pkgutil
import sys

from benchmarks import harness, worker

PEERS = {
    "xops": "with_xops:Xops",
    "xops-torch": "with_xops_on_torch:XopsOnTorch",
    "dict": "tables:Dict",
    "pandas.Index": "with_frames:Pandas",
    "polars": "with_frames:Polars",
    "pyarrow": "with_frames:PyArrow",
    "numpy": "with_numpy:NumPy",
    "torch": "with_torch:Torch",
    "torch.index_add": "with_torch:IndexAdd",
    "torch.compile": "with_torch:Compiled",
    "opencv": "with_opencv:OpenCv",
    "xarray": "with_xarray:Xarray",
    "xarray+bottleneck": "with_xarray:WithBottleneck",
    "scipy": "with_scipy:SciPy",
    "bottleneck": "with_bottleneck:Bottleneck",
    "tinybrain": "with_tinybrain:Tinybrain",
    "torchao": "with_torchao:Torchao",
    "torchao-compiled": "with_torchao:CompiledTorchao",
    "gguf": "with_gguf:Gguf",
}


def load(name: str, device: str) -> type:
    return pkgutil.resolve_name(f"benchmarks.jobs.{(PEERS | {'exact': 'with_scipy:Exact'})[name]}")


def measure(workloads: list) -> list[harness.Row]:
    return list(harness.measure(workloads, PEERS, "cpu", module=__name__, load=load))


if __name__ == "__main__":
    worker.serve(worker.Session(*sys.argv[1:], load))
