"""Who serves the streams. Each job is a method that takes the constants and gives a function of a request."""

import importlib.util
import pkgutil

# The class of each peer, and the module that it needs.
PEERS = {
    "xops": ("with_xops:Xops", "xops"),
    "xops-torch": ("with_xops_on_torch:XopsOnTorch", "torch"),
    "numpy": ("with_numpy:NumPy", "numpy"),
    "torch": ("with_torch:Torch", "torch"),
    "torch.compile": ("with_torch:Compiled", "torch"),
    "opencv": ("with_opencv:OpenCV", "cv2"),
    "dict": ("with_numpy:Dict", "numpy"),
    "pandas": ("with_pandas:Pandas", "pandas"),
}


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(PEERS[name][1]) is not None


def load(name: str):
    return pkgutil.resolve_name(f"{__name__}.{PEERS[name][0]}")()
