"""Who can be timed on each device. A peer's library is imported only by the process that times it."""

import pkgutil

OURS = ("xops", "xops-torch")
EAGER = ("numpy", "cupy", "torch")
LIMIT = "limit"

PEERS = {
    "cpu": {
        "xops": "with_xops:Xops",
        "xops-torch": "with_xops_on_torch:XopsOnTorch",
        "numpy": "with_numpy:NumPy",
        "torch": "with_torch:Eager",
        "torch.compile": "with_torch:Compiled",
        "jax": "with_jax:Jax",
        "onnxruntime": "with_onnxruntime:OnnxRuntime",
        "openvino": "with_openvino:OpenVino",
        "xnnpack": "with_xnnpack:Xnnpack",
        "pandas": "with_pandas:Pandas",
        LIMIT: "with_torch:CopyLimit",
    },
    "cuda": {
        "xops": "with_cupy:XopsOnCuPy",
        "xops-torch": "with_xops_on_torch:XopsOnTorch",
        "cupy": "with_cupy:CuPy",
        "torch": "with_torch:Eager",
        "torch.compile": "with_torch:Compiled",
        LIMIT: "with_torch:CopyLimit",
    },
}
PORTABLE = {
    "xops-portable": "with_xops:PortableXops",
    "xops-torch-portable": "with_xops_on_torch:PortableXopsOnTorch",
    "xops-jax": "with_xops_on_jax:XopsOnJax",
}


def load(name: str, device: str) -> type:
    return pkgutil.resolve_name(f"{__name__}.{(PEERS[device] | PORTABLE)[name]}")
