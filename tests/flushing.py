"""What a library may answer if its arithmetic flushes: takes subnormal inputs and results for zero.

`dtypes` names the dtypes that it flushes. With none, the exact answer is the only one.
"""

import ml_dtypes
import numpy as np


def zeroed(x, dtypes, held_as=None):
    """`x` with a zero of the same sign for each element that is subnormal, or would be in `held_as`."""
    dtype = np.dtype(held_as or x.dtype).name
    if dtype not in dtypes or x.dtype.kind in "biu":
        return x
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        is_subnormal = abs(x.astype(np.longdouble)) < float(ml_dtypes.finfo(dtype).smallest_normal)
        return np.where(is_subnormal, np.copysign(np.zeros_like(x), x), x)


def answers(reference, inputs, dtypes, result_dtype=None):
    """The exact answer of elementwise `reference`, and then the others that flushing explains.

    Those are the answer for zeroed inputs, and either answer zeroed itself. `result_dtype` is for
    a reference that is more precise than the result.
    """
    flushed = [zeroed(x, dtypes) for x in inputs]
    with np.errstate(all="ignore"):
        found = [np.asarray(reference(*inputs))]
        if any(x.tobytes() != other.tobytes() for x, other in zip(inputs, flushed)):
            found.append(np.asarray(reference(*flushed)))
    return found + [zeroed(answer, dtypes, result_dtype) for answer in found if dtypes]


def small_normals(rng, count, dtype):
    """Normal numbers of either sign, most of them so small that their last bit is subnormal."""
    info = np.finfo(dtype)
    sizes = 2 ** ((info.nmant + 4) * rng.random(count) ** 2) * float(info.smallest_normal)
    return (sizes * rng.choice([-1, 1], count)).astype(dtype)
