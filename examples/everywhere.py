"""Runs an example's one function on every array library that is installed."""

import importlib.util

import numpy as np


def converters():
    """For each library and device at hand, a function that makes its arrays from NumPy's."""
    found = {"numpy": np.asarray}
    if importlib.util.find_spec("torch"):
        import torch

        found["torch"] = torch.tensor
        if torch.cuda.is_available():
            found["torch-cuda"] = lambda x: torch.tensor(x, device="cuda")
    if importlib.util.find_spec("cupy"):
        import cupy

        if cupy.is_available():
            found["cupy"] = cupy.asarray
    if importlib.util.find_spec("jax"):
        import jax.numpy

        found["jax"] = jax.numpy.asarray
    return found


def run_everywhere(function, *arrays):
    """Prints the result on NumPy, and checks each other library's against it."""
    expected = function(*arrays)
    print(expected)
    for name, convert in converters().items():
        result = function(*map(convert, arrays))
        np.testing.assert_allclose(result.tolist(), expected, rtol=1e-5, atol=1e-6)
        print(f"{name} agrees")
