"""Fused functions as people write them. A pair is NumPy's spelling and torch's."""

import re

from benchmarks.cliffs.draw import FLOATS, INTEGERS, NUMBERS, Array, Call, Draw, record, resized

DISCRETE = re.compile(">|==|//|argm|isnan")  # these have no gradient

Spelling = str | tuple[str | None, str | None]

ARITHMETIC: list[Spelling] = [
    *("x + y", "x * y + x", "x * 3 + 1", "x / 7", "x // 7", "x % 7", "x ** 2", "x ** 3", "abs(x - y)"),
    *("x > y", "(x > 1) & (y < 50)", "x == y", "xp.where(x > y, x, y)", "xp.maximum(x, y)", "x.clip(1, 9)"),
]
INTEGER_MATHS: list[Spelling] = ["x // y", "x % y", "(x >> 2) ^ y", "x & 15", "x * y", "x / y", "xp.sign(x)"]
FUNCTIONS = ["exp", "exp2", "expm1", "sin", "cos", "tan", "tanh", "sinh", "arctan", "floor", "round", "isnan"]
FLOAT_MATHS: list[Spelling] = [
    *[f"xp.{name}(x)" for name in FUNCTIONS],
    *[f"xp.{name}(abs(x) + 1)" for name in ("log", "log2", "log10", "log1p", "sqrt", "arccosh")],
    *[f"xp.{name}(x, y)" for name in ("arctan2", "hypot", "logaddexp", "copysign", "fmax")],
    *("abs(x) ** 2.2", "(abs(x) + 1) ** y", "xp.arcsin(x / 2)", "1 / (1 + xp.exp(-x))", "xp.nan_to_num(x)"),
    *[(None, f"F.{name}(x)") for name in ("gelu", "silu", "softplus", "mish", "elu", "hardswish", "relu")],
]
# `{axes}` stands for some axes, and `{axis}` for one.
REDUCTIONS: list[Spelling] = [
    *["x.sum(axis={axes})"] * 3,
    *("xp.amax(x, axis={axes})", "xp.amin(x, axis={axes})", "x.argmax(axis={axis})", "x.argmin()", "x.sum()"),
    *("(x * y).sum(axis={axes})", "(x > 1).sum(axis={axes})", "(x > 200).any(axis={axes})", "x.max()"),
    "xp.count_nonzero(x > y, axis={axes})",
]
FLOAT_REDUCTIONS: list[Spelling] = [
    *("x.mean(axis={axes})", "xp.nansum(x, axis={axes})", "xp.nanmean(x, axis={axes})"),
    *("((x - y) ** 2).mean(axis={axes})", "xp.linalg.norm(x, axis={axis})", "x.prod(axis={axis})"),
    *("xp.var(x, axis={axes}, correction=0)", "xp.std(x, axis={axes}, correction=0)"),
]
NORMS: list[Spelling] = [
    "x - x.mean(axis={axes}, keepdims=True)",
    "x / (xp.amax(abs(x), axis={axes}, keepdims=True) + 1)",
    "x / xp.sqrt((x * x).mean(axis={axes}, keepdims=True) + 1)",
    "(x - x.mean(axis={axes}, keepdims=True)) / (xp.std(x, axis={axes}, keepdims=True, correction=0) + 1)",
    ("(e := xp.exp(x - x.max({axis}, keepdims=True))) / e.sum({axis}, keepdims=True)", "x.softmax({axis})"),
    (None, "x.log_softmax({axis})"),
    (None, "x.logsumexp({axes})"),
    (None, "F.layer_norm(x, x.shape[-1:])"),
    (None, "F.normalize(x, dim={axis})"),
    (None, "F.group_norm(x, 1 if x.shape[1] % 4 else 4) if x.ndim > 2 else x.softmax(0)"),
]
MOVEMENT: list[Spelling] = [
    *("xp.roll(x, 1, {axis})", "xp.flip(x, {axes}) + 1", "xp.diff(x, axis={axis})", "x.reshape(-1) * 2"),
    *("xp.concatenate([x, x * 2], axis={axis})", "xp.stack([x, x + 1, x * 2], axis={axis})", "x[::2] + 1"),
    *("xp.stack([x, x + 1], axis=-1)", "xp.tile(x, (2,))", "x[..., ::2] * 2", "x[..., 0] + x[..., -1]"),
    ("xp.ascontiguousarray(x.swapaxes({axis}, -1) + 1)", "(x.swapaxes({axis}, -1) + 1).contiguous()"),
    ("xp.ascontiguousarray(xp.flip(x.swapaxes({axis}, 0), 0) + 1)", None),
    ("xp.repeat(x, 2, {axis})", "x.repeat_interleave(2, {axis})"),
    ("xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)])", "F.pad(x, (1, 2))"),
    ("xp.pad(x, 1, mode='edge')", None),
]


def fused(d: Draw, spellings: list[Spelling], dtypes: tuple[str, ...]) -> Call:
    x, spelling = d.array(dtypes), d.choice(spellings)
    pair = (spelling, spelling) if isinstance(spelling, str) else spelling
    choices = {"axes": d.axes(x), "axis": d.axis(x)}
    numpy, torch = (text and text.format(**choices) for text in pair)
    arrays = {"x": x}
    if "y" in compile(numpy or torch or "", "", "eval").co_names:
        broadcast = Array(d.among(resized(x.shape, d.axis(x), 1), x.shape[-1:]), x.dtype)
        arrays["y"] = d.among(x, x, d.array([x.dtype], x.shape), broadcast)
    names = ", ".join(arrays)
    setup, is_smooth = f"fused = xops.fuse(lambda {names}: {{plain}})", not DISCRETE.search(torch or "")
    return Call(arrays, f"fused({names})", numpy, torch, setup, has_gradient=is_smooth)


@record
def fuse_arithmetic(d: Draw) -> Call:
    return fused(d, ARITHMETIC, NUMBERS)


@record
def fuse_maths(d: Draw) -> Call:
    return fused(d, *d.among((INTEGER_MATHS, INTEGERS), *[(FLOAT_MATHS, FLOATS)] * 3))


@record
def fuse_reductions(d: Draw) -> Call:
    return fused(d, REDUCTIONS, NUMBERS)


@record
def fuse_statistics(d: Draw) -> Call:
    return fused(d, FLOAT_REDUCTIONS, ("float32", "float32", "float64"))


@record
def fuse_norms(d: Draw) -> Call:
    return fused(d, NORMS, ("float32", "float32", "float64"))


@record
def fuse_movement(d: Draw) -> Call:
    return fused(d, MOVEMENT, NUMBERS)
