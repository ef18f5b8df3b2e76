"""What every peer of the streams provides."""

import numpy as np


class Peer:
    def constant(self, x: np.ndarray):
        """A copy in memory that the library allocated."""
        return x.copy()

    def view(self, x: np.ndarray):
        """A request's array as one of the library's, without a copy."""
        return x


def as_arrays(result) -> list[np.ndarray]:
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def with_row_of_zeros(values: np.ndarray) -> np.ndarray:
    """A table in which -1, a miss, takes zeros."""
    return np.vstack([values, np.zeros_like(values[:1])])
