"""Random chains of movement. Each is a function of (xp, x), where xp is `Own`, `ByNumPy` or `ByTorch`."""

import math

import numpy as np

import xops
from xops._broadcast import movement
from xops._broadcast.definitions import GetItem
from xops._runtime.dispatch import run

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


class Own:
    permute = staticmethod(lambda x, axes: run(movement.Permute.of(axes), (x,)))
    reshape = staticmethod(lambda x, shape: run(movement.Reshape.of(shape), (x,)))
    concat = staticmethod(lambda xs, axis: run(movement.Concat.of(axis), tuple(xs)))
    roll = staticmethod(lambda x, shift, axis: run(movement.Roll.of((shift,), (axis,)), (x,)))
    pad = staticmethod(lambda x, widths, mode: run(movement.Pad.of(widths, mode), (x, None)))
    repeat = staticmethod(lambda x, count, axis: run(movement.Repeat.of(count, axis), (x,)))
    tile = staticmethod(lambda x, counts: run(movement.Tile.of(counts), (x,)))
    get = staticmethod(lambda x, key: run(GetItem.of(key), (x,)))
    set = staticmethod(lambda x, key, value: run(movement.SetItem.of(key), (x, value)))
    largest = staticmethod(lambda x, axis: xops.adaptive_pool(x, "max", 1, axes=(axis,)))
    take = staticmethod(lambda x, indices, axis: xops.gather(x, indices, axis=axis))


class ByNumPy:
    permute, reshape, concat, roll, pad = np.transpose, np.reshape, np.concatenate, np.roll, np.pad
    repeat, tile, take = np.repeat, np.tile, np.take
    get = staticmethod(lambda x, key: np.asarray(x[key]))
    largest = staticmethod(lambda x, axis: x.max(axis, keepdims=True))

    @staticmethod
    def set(x, key, value):
        x = x.copy()
        x[key] = value
        return x


class ByTorch:
    """Moves the positions with NumPy, so that torch differentiates nothing but indexing."""

    def __init__(self, torch):
        self.torch = torch

    def _moved(self, move, *xs):
        flat = self.torch.cat([xs[0].new_zeros(1), *[x.reshape(-1) for x in xs]])
        ends = np.cumsum([1, *[x.numel() for x in xs]])
        places = [np.arange(start, stop).reshape(x.shape) for x, start, stop in zip(xs, ends, ends[1:])]
        return flat[self.torch.from_numpy(np.array(move(*places), order="C"))]

    def __getattr__(self, name):
        return lambda x, *options: self._moved(lambda x: getattr(ByNumPy, name)(x, *options), x)

    def concat(self, xs, axis):
        return self.torch.cat(xs, axis)

    def set(self, x, key, value):
        return self._moved(lambda x, value: ByNumPy.set(x, key, value), x, value)

    def largest(self, x, axis):
        return x.max(axis, keepdim=True).values


def _key(rng, shape):
    def item(size):
        if rng.random() < 0.15 and len(shape) > 1:
            return int(rng.integers(-size, size))
        ends = [None if rng.random() < 0.5 else int(rng.integers(-size, size + 1)) for _ in range(2)]
        part = slice(*ends, int(rng.choice([1, 1, 1, 2, 3, -1, -2])))
        return part if len(range(size)[part]) and rng.random() < 0.7 else slice(None)

    *items, last = map(item, shape)
    return (*items, slice(None) if all(type(x) is int for x in (*items, last)) else last)


def _other_shape(rng, shape):
    first = int(rng.integers(len(shape)))
    stop = int(rng.integers(first, len(shape))) + 1
    left, sizes = math.prod(shape[first:stop]), []
    for _ in range(rng.integers(3) if len(shape) < 5 else 0):
        sizes.append(int(rng.choice([n for n in range(1, min(left, 64) + 1) if left % n == 0])))
        left //= sizes[-1]
    return (*shape[:first], *map(int, rng.permutation([*sizes, -1])), *shape[stop:])


def _move(rng, shape):
    axis, rank = int(rng.integers(len(shape))), len(shape)
    key, new, axes = _key(rng, shape), _other_shape(rng, shape), tuple(map(int, rng.permutation(rank)))
    widths = tuple(tuple(map(int, rng.choice([0, 0, 1, 2, 7], 2))) for _ in shape)
    mode, shift, count = MODES[rng.integers(5)], int(rng.integers(-9, 10)), int(rng.integers(1, 4))
    indices, ones = rng.integers(shape[axis], size=3).tolist(), (*shape[: axis + 1], 1, *shape[axis + 1 :])
    moves = [
        lambda xp, x: xp.permute(x, axes),
        lambda xp, x: xp.reshape(x, new),
        lambda xp, x: xp.reshape(x + 1, new),
        lambda xp, x: xp.reshape(xp.reshape(x, new) - xp.largest(xp.reshape(x, new), -1), shape) + x,
        lambda xp, x: xp.concat([x, x + 1, x * 2][:count], axis),
        lambda xp, x: xp.concat([xp.reshape(y, ones) for y in (x, x + 1, x * 2)], axis + 1),
        lambda xp, x: xp.roll(x, shift, axis) - x,
        lambda xp, x: xp.pad(x, widths, mode),
        lambda xp, x: xp.repeat(x, count, axis),
        lambda xp, x: xp.tile(x, (count, 2)),
        lambda xp, x: xp.get(x, key),
        lambda xp, x: xp.set(x, key, xp.get(x, key) * 2),
        lambda xp, x: x - xp.largest(x, axis),
        lambda xp, x: xp.take(x, indices, axis),
    ]
    return moves[rng.integers(len(moves))]


def drawn(rng, sizes=(1, 2, 3, 4, 6, 8, 17, 32), most=20_000):
    """A shape, and a function of (xp, x) for an array of that shape."""
    shape = tuple(map(int, rng.choice(sizes, rng.integers(1, 4))))
    x, moves = np.zeros(shape), []
    for _ in range(rng.integers(1, 5)):
        move = _move(rng, x.shape)
        if (moved := move(ByNumPy, x)).size <= most:
            x, moves = moved, [*moves, move]

    def chain(xp, x):
        for move in moves:
            x = move(xp, x)
        return x if moves else x + 1

    return shape, chain


def fused(function):
    return xops.fuse(lambda *xs: function(Own, *xs))
