"""Look-ups by the arrays of a fused function."""

import numpy as np
import pytest

import xops

CALLS = {
    "peek": lambda t, address: xops.peek(t, address, default=-1) * 2,
    "default row": lambda t, address: xops.peek(t, address, default=[7, 8]) * 2,
    "find": lambda t, address: t.find(address) + 1,
    "contains": lambda t, address: ~t.contains(address),
    "cell": lambda t, address: xops.peek(t, {**address, "x": address["a"] % 3}) * 2,
}


@pytest.mark.rows("numpy", "torch")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("count", "dimensions"), [(5, "a"), (20_000, "a"), (40, "ab")])
def test_fused_equals_unfused(backend, name, count, dimensions):
    labels, cells = np.arange(count) * 1001, np.arange(2 * count, dtype="float32").reshape(count, 2)
    kind = "tensor<float>(" + "".join(f"{each}{{}}," for each in dimensions) + "x[2])"
    t = xops.Tensor.from_blocks(kind, dict.fromkeys(dimensions, labels), backend.asarray(cells))
    newer = t.updated({each: [7] for each in dimensions}, backend.asarray(np.float32([[-5, -6]])))
    asked = backend.asarray(np.array([1000, 6, 3002, -1, 0]))
    for table in (t, newer):

        def fn(ids, table=table):
            return CALLS[name](table, dict.fromkeys(dimensions, ids + 1))

        backend.check(xops.broadcast(fn, asked), backend.to_numpy(fn(asked)))
