"""Candidates are scored from features looked up by user and by item. An unknown item has zeros."""

import numpy as np
from everywhere import run_everywhere

import xops


def score(user_vectors, item_vectors, candidates):
    users = xops.Tensor.from_blocks("tensor<float>(user{},x[4])", {"user": ["ann", "bob"]}, user_vectors)
    items = xops.Tensor.from_blocks("tensor<float>(item{},x[4])", {"item": [17, 404, 9001]}, item_vectors)
    products = xops.peek(items, {"item": candidates}) * xops.peek(users, {"user": "bob"})
    return xops.pool(products, "sum", (4,))[:, 0]


if __name__ == "__main__":
    vectors = np.random.default_rng(0).standard_normal((5, 4), dtype=np.float32)
    run_everywhere(score, vectors[:2], vectors[2:], np.asarray([9001, 5, 17]))
