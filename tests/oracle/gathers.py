"""The gathers, one index at a time."""

import itertools

import numpy as np

from tests.oracle.reductions import as_objects, finish, reduce


def resolve(index, size, mode, wrap_negative):
    """The position in `[0, size)` that an index names, or None where the result is the fill value."""
    if -size * wrap_negative <= index < size and index == int(index):
        return int(index) % size
    if mode == "fill":
        return None
    if mode == "raise" or size == 0:
        raise IndexError(index)
    if mode == "wrap":
        return index % size
    return 0 if index < 0 else size - 1


def gather(x, indices, *, axis=0, batch_dims=0, mode="raise", fill_value=0, wrap_negative=True):
    indices, axis = as_objects(np.asarray(indices)), axis % x.ndim
    result = np.empty(x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :], x.dtype.name)
    between = (slice(None),) * (axis - batch_dims)
    for at in np.ndindex(indices.shape):
        before = at[:batch_dims] + between
        row = resolve(indices[at], x.shape[axis], mode, wrap_negative)
        result[before + at[batch_dims:]] = fill_value if row is None else x[(*before, row)]
    return result


def gather_elements(x, indices, *, axis=0, mode="raise", fill_value=0, wrap_negative=True):
    indices, axis = as_objects(np.asarray(indices)), axis % x.ndim
    result = np.empty(indices.shape, x.dtype.name)
    for at in np.ndindex(indices.shape):
        row = resolve(indices[at], x.shape[axis], mode, wrap_negative)
        result[at] = fill_value if row is None else x[(*at[:axis], row, *at[axis + 1 :])]
    return result


def gather_nd(x, indices, *, batch_dims=0, mode="raise", fill_value=0, wrap_negative=True):
    indices = as_objects(np.asarray(indices))
    result = np.empty(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :], x.dtype.name)
    for at in np.ndindex(indices.shape[:-1]):
        address = [
            resolve(index, size, mode, wrap_negative)
            for index, size in zip(indices[at], x.shape[batch_dims:])
        ]
        result[at] = fill_value if None in address else x[(*at[:batch_dims], *address)]
    return result


def gather_reduce(
    x,
    indices,
    op,
    *,
    offsets=None,
    weights=None,
    padding_index=None,
    mode="raise",
    fill_value=0,
    clamp=None,
    wrap_negative=True,
    include_last_offset=False,
    segments=None,
    size=None,
):
    table, indices = as_objects(x), as_objects(np.arange(len(x)) if indices is None else np.asarray(indices))
    weights = np.ones(indices.shape, object) if weights is None else as_objects(np.asarray(weights))
    if segments is not None:
        ids = [resolve(bag, size, "fill" if mode == "fill" else "raise", False) for bag in segments.tolist()]
        shape, bags = (size,), [[entry for entry, own in enumerate(ids) if own == bag] for bag in range(size)]
    elif offsets is None:
        shape = indices.shape[:-1]
        bags = list(np.ndindex(shape))
    else:
        bounds = [*np.asarray(offsets).tolist(), *[len(indices)] * (not include_last_offset)]
        shape = (len(bounds) - 1,)
        bags = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
    cells = np.empty(shape + x.shape[1:], object)
    for at, bag in zip(np.ndindex(shape), bags):
        entries = [
            (resolve(index, len(x), mode, wrap_negative), weight)
            for index, weight in zip(indices[bag], weights[bag])
            if index != padding_index
        ]
        for cell in np.ndindex(x.shape[1:]):
            values = [weight * (fill_value if row is None else table[row, *cell]) for row, weight in entries]
            cells[at + cell] = reduce(op, values) if values else fill_value
    return finish(cells, op, x.dtype, clamp=clamp)
