"""A function whose trace is remembered still gives what it would unfused, whatever has changed meanwhile."""

import dataclasses
import gc
import math
import random
import sys
import types
import weakref
from unittest import mock

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from xops._broadcast.trace import Trace

pytestmark = pytest.mark.rows("numpy-kernel", "torch-kernel")
on_torch = pytest.mark.rows("torch-kernel")
X = np.arange(24, dtype="float32").reshape(4, 6) - 7
GAIN, LIMITS, SETTINGS, TABLE = 2.0, [-3, 3], {"shift": 1}, None
this_module = sys.modules[__name__]


def traces():
    return mock.patch.object(Trace, "call", autospec=True, side_effect=Trace.call)


def agrees(backend, fn, *args, **kwargs):
    """Checks a few calls, and says whether the last was traced."""
    for _ in range(3):
        with traces() as traced:
            found = xops.fuse(fn)(*args, **kwargs)
        backend.check(found, backend.to_numpy(fn(*args, **kwargs)))
    return traced.called


def doubled(x, times=2, *, plus=0):
    return x * times + plus


@dataclasses.dataclass
class Options:
    gain: float = 1.5
    is_on: bool = True

    def scaled(self, x):
        return x * self.gain if self.is_on else x - 1


OPTIONS = Options()


def reads_much(x):
    y = array_namespace(x).clip(x * GAIN, *LIMITS) + SETTINGS["shift"] * math.sqrt(4)
    return OPTIONS.scaled(doubled(y)) + TABLE + abs(-1)


CHANGES = {
    "global": lambda patch: patch.setattr(this_module, "GAIN", 3.0),
    "sign of zero": lambda patch: patch.setattr(OPTIONS, "gain", -0.0),
    "list": lambda patch: LIMITS.reverse(),
    "item": lambda patch: patch.setitem(SETTINGS, "shift", 5),
    "flag": lambda patch: patch.setattr(OPTIONS, "is_on", False),
    "method": lambda patch: patch.setattr(Options, "scaled", lambda self, x: -x),
    "helper": lambda patch: patch.setattr(this_module, "doubled", lambda x: x + x + x),
    "helper's code": lambda patch: patch.setattr(doubled, "__code__", (lambda x, a, *, plus: x - a).__code__),
    "default": lambda patch: patch.setattr(doubled, "__defaults__", (7,)),
    "keyword default": lambda patch: patch.setitem(doubled.__kwdefaults__, "plus", 9),
    "library's function": lambda patch: patch.setattr(math, "sqrt", math.log2),
    "hidden builtin": lambda patch: patch.setattr(this_module, "abs", float, raising=False),
    "array's values": lambda patch: TABLE.__iadd__(10),
    "array's shape": lambda patch: patch.setattr(this_module, "TABLE", TABLE[:4, None]),
    "array to number": lambda patch: patch.setattr(this_module, "TABLE", 4),
}


@pytest.mark.parametrize("name", CHANGES)
def test_whatever_it_read_may_change(backend, name, monkeypatch):
    monkeypatch.setattr(this_module, "TABLE", backend.asarray(X[0].copy()))
    monkeypatch.setattr(this_module, "LIMITS", [-3, 3])
    fn, x = types.FunctionType(reads_much.__code__.replace(), globals()), backend.asarray(X)  # of no history
    assert not agrees(backend, fn, x)
    CHANGES[name](monkeypatch)
    assert not agrees(backend, fn, x)


def test_closures_and_arguments_of_one_code(backend):
    x = backend.asarray(X)
    for number in (1, 1.0, True, 0.0, -0.0, 1):
        assert not agrees(backend, lambda y: y * number, x)  # noqa: B023
        assert not agrees(backend, doubled, x, plus=number)
        assert not agrees(backend, Options(number).scaled, x)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, flag: x * (flag is None),
        lambda x, flag: x + 1 if flag is True else x,
        lambda x, flag: tuple(x * n for n in (1, 2))[1] + any(n for n in (0, flag)),
    ],
)
def test_what_newer_pythons_compile_otherwise(backend, fn):
    for flag in (None, True):
        assert not agrees(backend, fn, backend.asarray(X), flag)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize(("effect", "is_traced"), [("0", False), ("print()", True)])
def test_numpy_may_be_imported_lazily(backend, effect, is_traced):
    exec(f"lazy import numpy as np\ndef fn(x): {effect}; return np.asarray(x) + 1", names := {})
    assert agrees(backend, names["fn"], X) == is_traced


def test_an_effect_happens_once_in_each_call(backend, capsys):
    x, seen, count, box = backend.asarray(X), [], 0, Options()
    table = backend.asarray(np.zeros(6, "float32"))

    def counts(y):
        nonlocal count
        count += 1
        return y + count

    def sets(y):
        box.gain += 1
        return y + box.gain

    def writes(y):
        table[0] += 1
        return y + table

    def appends(y):
        seen.append(1)
        return y + len(seen)

    for fn, first in ((counts, 1), (sets, 2.5), (writes, 1), (appends, 1)):
        assert [float(xops.broadcast(fn, x)[0, 0]) + 7 for _ in range(4)] == [first + n for n in range(4)]
    for _ in range(4):
        xops.broadcast(lambda y: print("called") or y + 1, x)
    assert capsys.readouterr().out == "called\n" * 4


def test_random_numbers_stay_random(backend):
    x, rng, xp = backend.asarray(X), np.random.default_rng(0), sys.modules[backend.name.partition("-")[0]]
    draws = [lambda y: y + random.random(), lambda y: y + rng.random(), lambda y: y + np.random.rand()]
    if xp is not np:
        draws += [
            lambda y: y + xp.rand(6),
            lambda y: y + xp.zeros(6).normal_(),
            lambda y: y + xp.nn.functional.dropout(xp.ones(99, 4, 6)),
        ]
    for fn in draws:
        assert len({backend.to_numpy(xops.broadcast(fn, x)).tobytes() for _ in range(4)}) == 4


def test_values_of_captured_arrays_may_decide(backend):
    x, weights = backend.asarray(X), backend.asarray(np.ones(2, "float32"))

    def caught(y):
        try:
            return y * float(weights[0])
        except TypeError:
            return y

    for value in (1, -2, 3):
        weights[0] = value
        for fn in (lambda y: y + 1 if weights.sum() > 0 else -y, caught):
            agrees(backend, fn, x)
        agrees(backend, lambda y: xops.pool(y, "sum", weights=weights, axes=1), x)
        agrees(backend, lambda y, w: xops.pool(y, "sum", weights=w, axes=1), x, weights)


def test_fused_functions_within(backend):
    inner = xops.fuse(doubled)
    assert not agrees(backend, lambda y: inner(y) + xops.broadcast(doubled, y, 3), backend.asarray(X))


def test_objects_are_told_apart(backend):
    x, first, second = backend.asarray(X), Options(), Options()
    for other in (first, second, Options(2.0)):
        agrees(backend, lambda y, a, b: y + 1 if a is b else y - 1, x, first, other)
        agrees(backend, lambda y, a, b: y + 1 if a == b else y - 1, x, first, other)
    for flags in ({}, {"a": 1}, set(), {2}):
        agrees(backend, lambda y, flags: y + 1 if flags else y - 1, x, flags)


BY_SIZE = {
    "no size": (lambda x: x - x.sum(1)[:, None] * 2, False),
    "the last size": (lambda x: x[:, : x.shape[-1] // 2] / x.shape[-1], False),
    "a power of it": (lambda x: x * x.shape[-1] ** 2, False),
    "a branch": (lambda x: x + 1 if x.shape[0] % 3 else x - 1, False),
    "a new shape": (lambda x: x.reshape(x.shape[0], 2, x.shape[1] // 2).sum(1), False),
    "a type": (lambda x: x + 1 if isinstance(x.shape[0], int) else x - 1, True),
    "a number": (lambda x: x.reshape(x.shape[0] * 6) * math.prod(x.shape), True),
}


@pytest.mark.parametrize("name", BY_SIZE)
def test_a_new_size_needs_a_trace_only_if_it_becomes_a_number(backend, name):
    fn, reads_rows = BY_SIZE[name]
    for rows in (7, 8, 1, 9, 10, 11, 12):
        x = backend.asarray(np.arange(rows * 6, dtype="float32").reshape(rows, 6))
        with traces() as traced:
            backend.check(xops.broadcast(fn, x), backend.to_numpy(fn(x)))
    assert traced.called == reads_rows


def test_quantized_results_of_new_sizes(backend):
    def per_row(x):
        return xops.cast(x, xops.calibrate(x, "int4", axis=0))

    for shape in [(4, 6), (5, 6), (6, 6), (6, 7), (6, 7), (7, 6)]:
        x = backend.asarray(np.arange(math.prod(shape), dtype="float32").reshape(shape) * shape[0])
        with traces() as traced:
            found = xops.broadcast(per_row, x)
        assert found.shape == shape and found.qtype == per_row(x).qtype
        backend.check(found.data, backend.to_numpy(per_row(x).data))
    assert not traced.called


QUANTIZERS = {
    "one scale": lambda x: xops.cast(x, xops.QType("int8", float(x.max()) / 64, 3)),
    "a scale for each row": lambda x: xops.cast(x, xops.calibrate(x, "uint8", axis=0)),
    "packed": lambda x: xops.cast(x[:, : 31 + int(x.max()) % 2], xops.QType("int4", 4.0)),
    "an offset": lambda x: xops.cast(x, xops.QType("int16", 0.5, offset=float(x.max()))),
    "nvfp4": lambda x: xops.cast(x, "nvfp4"),
}


@pytest.mark.parametrize("name", QUANTIZERS)
def test_quantized_arguments_may_change(backend, name):
    def looked_up(q, ids):
        return xops.cast(xops.gather(q, ids), "float32") * 2

    def requantized(x, qtype):
        return xops.cast(xops.cast(x, qtype), "float32")

    looked_up, requantized = (
        types.FunctionType(f.__code__.replace(), globals()) for f in (looked_up, requantized)
    )
    ids = backend.asarray(np.array([2, 0]))
    for rows, top in [(4, 20), (4, 21), (5, 21), (4, 20)]:
        q = QUANTIZERS[name](
            backend.asarray(np.linspace(-9, top, rows * 32, dtype="float32").reshape(-1, 32))
        )
        assert not agrees(backend, looked_up, q, ids)
        assert not agrees(backend, requantized, xops.cast(q, "float32") / 2, q.qtype)
        for _ in range(3):
            same = xops.broadcast(lambda q, ids: xops.gather(q, ids), q, ids)
        backend.check(xops.cast(same, "float32") * 2, backend.to_numpy(looked_up(q, ids)))


def test_containers_may_grow_and_change_their_order(backend):
    def summed(x, parts, named):
        for part in parts:
            x = x * 2 + part
        for name, part in named.items():
            x = x * len(name) - part
        return x + len(parts)

    x, row = backend.asarray(X), backend.asarray(X[1])
    for parts, named in [([x], {"a": x}), ([x, row], {"a": x, "bc": row}), ([x, row], {"bc": row, "a": x})]:
        assert not agrees(backend, summed, x, parts, named)
    with pytest.raises(TypeError):
        xops.broadcast(summed, x, 3, {})


def test_a_class_answers_for_its_own_contents(backend):
    class Odd:
        def __iter__(self):
            return iter((1, 3))

        def __len__(self):
            return 2

        def __getitem__(self, place):
            return 2 * place + 1

        def __contains__(self, number):
            return number % 2

        def __reversed__(self):
            return iter((7,))

    x = backend.asarray(X)
    assert not agrees(backend, lambda y, odd: y * sum(odd) + odd[5] - len(odd), x, Odd())
    agrees(backend, lambda y, odd: y + (5 in odd), x, Odd())
    agrees(backend, lambda y, odd: y + sum(reversed(odd)), x, Odd())


def test_a_memo_keeps_nothing_alive(backend):
    def apply(x, options):
        return xops.cast(x * options.gain, xops.calibrate(x, "int8", axis=0))

    x, options = backend.asarray(X.copy()), Options(backend.asarray(X.copy()))
    gc.disable()
    try:
        for _ in range(3):
            xops.broadcast(apply, x, options)
        watched = list(map(weakref.ref, (x, options, options.gain)))
        del x, options
        assert [ref() for ref in watched] == [None] * 3
    finally:
        gc.enable()


@on_torch
def test_modules_share_a_memo_and_train_their_own_parameters(backend):
    import torch

    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = torch.nn.Parameter(torch.rand(6)), 1e-6

        def plain(self, x):
            return (1 + self.weight) * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)

        forward = xops.fuse(plain)

    for norm in (Norm(), Norm()):
        with traces() as traced:
            results = norm(x := backend.asarray(X)), norm.plain(x)
        gradients = [torch.autograd.grad(y.square().sum(), norm.weight) for y in results]
        torch.testing.assert_close(*zip(results, gradients))
    assert not traced.called


@on_torch
def test_calls_of_modules(backend):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.activation, self.dropout = nn.LayerNorm(6), nn.ReLU(), nn.Dropout()

        def forward(self, x):
            return x + self.dropout(self.activation(self.norm(x)))

    def is_traced():
        for _ in range(2):
            with traces() as traced:
                torch.testing.assert_close(xops.broadcast(block, x), block(x))
        return traced.called

    block, x = Block().eval(), backend.asarray(X)
    assert not is_traced()
    block.activation, block.norm.eps = nn.Tanh(), 0.5
    assert not is_traced()
    with pytest.raises(TypeError, match="dropout in training"):
        xops.broadcast(block.train(), x)
    block.eval().norm.register_forward_hook(lambda module, args, y: y * 2)
    assert is_traced()


@on_torch
def test_sequences_of_modules(backend):
    import torch
    from torch import nn

    def each(x, layers):
        for layer in layers:
            x = layer(x)
        return x

    x, layers = backend.asarray(X), [nn.ReLU(), nn.Hardtanh(-2, 5)]
    sequence = nn.Sequential(*layers)
    with torch.no_grad():
        for change in (lambda: None, lambda: sequence.insert(0, nn.LeakyReLU(-1)), lambda: sequence.pop(2)):
            change()
            assert not agrees(backend, sequence, x)
            assert not agrees(backend, each, x, nn.ModuleList(sequence))


@on_torch
def test_torchs_modes(backend):
    import torch

    def shifted(y):
        return y / 2 + torch.tensor([0.1])

    x = backend.asarray(np.arange(3))
    with torch.inference_mode():
        assert not agrees(backend, shifted, x)
    try:
        torch.set_default_dtype(torch.float64)
        assert not agrees(backend, shifted, x)
    finally:
        torch.set_default_dtype(torch.float32)
    with torch.device("cpu"):
        assert agrees(backend, shifted, x)
