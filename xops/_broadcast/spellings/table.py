"""Every spelling that a fused function takes. The manual's list is made from this table.

A line is ``places: names(parameters)``; see `Entry`. A name that starts with a dot is an attribute.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xops._broadcast.constructors import SCALAR_TYPES
from xops._broadcast.spellings import (
    activations,
    compositions,
    elementwise,
    indexing,
    joining,
    losses,
    making,
    norms,
    pooling,
    reducing,
    resizing,
    searching,
    shaping,
)
from xops._broadcast.spellings.entries import Entry, Family
from xops._ir.functions import FUNCTIONS

TABLE: dict[tuple[str, str], Entry] = {}  # by place and name


def _enter(family: Family, operation: Callable[..., Any], *lines: str) -> None:
    for line in lines:
        places, _, rest = line.partition(": ")
        names, _, parameters = rest.partition("(")
        for place in places.split():
            for name in names.split():
                # Each of torch's elementwise methods has a twin that works in place.
                has_twin = place == "Tensor" and family in (Family.ELEMENTWISE, Family.ACTIVATIONS)
                for each in (name, f"{name}_") if has_twin and name not in _NO_TWIN else (name,):
                    entry = Entry(family, operation, place, each, parameters[:-1] or None)
                    assert TABLE.setdefault((place, entry.name), entry) is entry, f"{entry} has two meanings"


_NO_TWIN = {"where", "isclose", "isposinf", "isneginf", "isnan", "isinf", "isfinite", "signbit", "astype"}
_NO_TWIN |= {"maximum", "minimum", "fmax", "fmin", "logaddexp", "positive", "conj", "hardshrink"}

_ = functools.partial(_enter, Family.ELEMENTWISE)
# The plain functions have their names in NumPy and the array API. These differ in torch.
_IN_TORCH = {
    **dict.fromkeys(("add", "subtract", "divide", "round", "sign", "where", "clip"), ""),
    **dict.fromkeys(("maximum", "minimum"), ""),
    **{f"a{name}": f"a{name} arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "multiply": "mul multiply",
    "negative": "neg negative",
    "abs": "abs absolute",
    "trunc": "trunc fix",
    "bitwise_invert": "bitwise_not",
    "equal": "eq",
    "not_equal": "ne not_equal",
    "less": "lt less",
    "less_equal": "le less_equal",
    "greater": "gt greater",
    "greater_equal": "ge greater_equal",
}
for _name, _function in FUNCTIONS.items():
    _operands = "x, other" if _function.arity == 2 else "x"
    _(elementwise.plain, f"torch Tensor: {_IN_TORCH.get(_name, _name)}({_operands}, *, name='{_name}')")
_(elementwise.plain, "torch: special.expit(x, *, name='sigmoid')", "torch: special.erf(x, *, name='erf')")
_(elementwise.plain, "F: sigmoid(x, *, name='sigmoid')", "F: tanh(x, *, name='tanh')")
_(elementwise.plain, "np: fix(x, out, *, name='trunc')")
_(elementwise.add, "torch Tensor: add(x, other)", "torch Tensor: sub subtract(x, other, *, name='subtract')")
_(elementwise.extreme_of_two, "torch Tensor: maximum(x, other, *, is_largest=True)")
_(elementwise.extreme_of_two, "torch Tensor: minimum(x, other, *, is_largest=False)")
_(elementwise.divide, "torch Tensor: div divide true_divide(x, other)")
_(elementwise.clip, "np xp: clip(x, min, max, out, *, form='function')", "ndarray: clip(x, min, max, out)")
_(elementwise.clip, "torch Tensor: clamp clip(x, min, max)")
_(elementwise.clip, "torch Tensor: clamp_min(x, min)", "torch Tensor: clamp_max(x, max)")
_(elementwise.clip, "torch: clamp_(x, min, max)")
_(elementwise.where, "np torch: where", "Tensor: where(x, condition, other)")
_(elementwise.masked_fill, "torch Tensor: masked_fill")
_(elementwise.add_product, "torch Tensor: addcmul(x, tensor1, tensor2)")
_(elementwise.add_product, "torch Tensor: addcdiv(x, tensor1, tensor2, *, divides=True)")
_(elementwise.lerp, "torch Tensor: lerp")
_(elementwise.rounded, "np ndarray torch Tensor: round(x, decimals, out)", "np: around(x, decimals, out)")
_(elementwise.sign, "torch Tensor: sign sgn")
_(elementwise.fraction, "torch Tensor: frac")
_(elementwise.nan_to_num, "np xp: nan_to_num(x, copy, nan, posinf, neginf)", "torch Tensor: nan_to_num")
_(
    elementwise.is_infinity,
    "np torch Tensor: isposinf(x, *, sign=1)",
    "np torch Tensor: isneginf(x, *, sign=-1)",
)
_(elementwise.isclose, "np torch Tensor xp: isclose")
_(elementwise.select, "np: select")
_(elementwise.bitwise_count, "np: bitwise_count")
_(elementwise.float_power, "np torch Tensor: float_power")
_(elementwise.rsqrt, "torch Tensor: rsqrt")
_(elementwise.cube_root, "np: cbrt")
_(elementwise.sinc, "np torch Tensor: sinc")
_(elementwise.logit, "torch Tensor: logit", "torch: special.logit")
_(compositions.polynomial, "np: polyval")
_(compositions.quotient_and_remainder, "np: divmod")
_(compositions.choose, "np ndarray: choose")
_(making.astype, "np xp Tensor: astype(x, dtype)", "ndarray: astype(x, dtype, order, casting, subok, copy)")

_ = functools.partial(_enter, Family.ACTIVATIONS)
_(activations.threshold, "torch Tensor F: relu(x, inplace, *, threshold=0, value=0)")
_(activations.threshold, "torch: relu_(x, *, threshold=0, value=0)")
_(activations.threshold, "torch F: threshold(x, threshold, value, inplace)")
_(activations.hardtanh, "F: hardtanh(x, min_val, max_val, inplace)")
_(activations.hardtanh, "F: relu6(x, inplace, *, min_val=0, max_val=6)")
_(activations.leaky_relu, "F: leaky_relu(x, negative_slope, inplace)")
_(activations.prelu, "torch F: prelu")
_(activations.elu, "F: elu(x, alpha, inplace)")
_(activations.celu, "torch F: celu(x, alpha, inplace)")
_(activations.selu, "torch F: selu(x, inplace)")
_(activations.gelu, "F: gelu")
_(activations.silu, "F: silu(x, inplace)")
_(activations.glu, "F: glu")
_(activations.softplus, "F: softplus")
_(activations.mish, "F: mish(x, inplace)")
_(activations.log_sigmoid, "F: logsigmoid")
_(activations.hardsigmoid, "F: hardsigmoid(x, inplace)")
_(activations.hardswish, "F: hardswish(x, inplace)")
_(activations.hardshrink, "F Tensor: hardshrink")
_(activations.softshrink, "F: softshrink")
_(activations.softsign, "F: softsign")
_(activations.tanhshrink, "F: tanhshrink")
_(activations.dropout, "F: dropout dropout1d dropout2d dropout3d(x, p, training, inplace)", "torch: dropout")

_ = functools.partial(_enter, Family.REDUCTIONS)
_NUMPY, _TORCH = "x, axis, dtype, out, keepdims", "x, axis, keepdims"
for _name, _operation in (("sum", reducing.total), ("prod", reducing.product), ("mean", reducing.mean)):
    _(_operation, f"np ndarray xp: {_name}({_NUMPY})", f"np: nan{_name}({_NUMPY}, *, skipna=True)")
    _(_operation, f"torch Tensor: {_name}({_TORCH})")
_(reducing.total, f"torch Tensor: nansum({_TORCH}, *, skipna=True)")
_(reducing.mean, f"torch Tensor: nanmean({_TORCH}, *, skipna=True)")
_(reducing.average, "np: average(x, axis, weights)")
for _name, _fixed in (("var", "is_root=False"), ("std", "is_root=True")):
    _NUMPY = f"x, axis, dtype, out, correction, keepdims, *, {_fixed}"
    _(reducing.variance, f"np ndarray xp: {_name}({_NUMPY})", f"np: nan{_name}({_NUMPY}, skipna=True)")
    _TORCH = f"x, axis, unbiased, keepdims, *, correction=1, {_fixed}"
    _(reducing.variance, f"torch Tensor: {_name}({_TORCH})")
    _(reducing.variance_and_mean, f"torch: {_name}_mean({_TORCH})")
for _name, _fixed in (("max", "is_largest=True"), ("min", "is_largest=False")):
    _NUMPY, _TORCH = f"x, axis, out, keepdims, *, {_fixed}", f"x, axis, keepdims, *, {_fixed}"
    _(reducing.extremum, f"np ndarray xp: {_name}({_NUMPY})", f"np: a{_name}({_NUMPY})")
    _(reducing.extremum, f"np: nan{_name}({_NUMPY}, skipna=True)", f"torch Tensor: a{_name}({_TORCH})")
    _(reducing.extremum_or_pair, f"torch Tensor: {_name}({_TORCH})")
    _(reducing.position, f"np ndarray xp: arg{_name}({_NUMPY})", f"torch Tensor: arg{_name}({_TORCH})")
    _(reducing.position, f"np: nanarg{_name}({_NUMPY}, skipna=True)")
for _name, _fixed in (("any", "of_all=False"), ("all", "of_all=True")):
    _(reducing.truth, f"np ndarray xp: {_name}(x, axis, out, keepdims, *, dtype='bool', {_fixed})")
    _(reducing.truth, f"torch Tensor: {_name}(x, axis, keepdims, *, {_fixed})")
_(reducing.extremes, "torch Tensor: aminmax")
_(reducing.peak_to_peak, "np: ptp(x, axis, out, keepdims)")
_(reducing.count_nonzero, "np torch Tensor xp: count_nonzero")
_(reducing.vector_norm, "np xp torch: linalg.vector_norm", "torch Tensor: norm(x, order, axis, keepdims)")
_(reducing.norm, "np torch: linalg.norm")
_(reducing.log_sum_exp, "torch Tensor: logsumexp", "torch: special.logsumexp")
_(compositions.trace, "np ndarray: trace")
_(compositions.trapezoid, "np: trapezoid(y, x, dx, axis)")
for _rank in (1, 2, 3):
    _WINDOW, _MAX, _MEAN = (
        "x, kernel_size, stride, padding",
        f"op='max', rank={_rank}",
        f"op='mean', rank={_rank}",
    )
    _(pooling.windows, f"F: max_pool{_rank}d({_WINDOW}, dilation, ceil_mode, *, {_MAX})")
    _(
        pooling.windows,
        f"F: avg_pool{_rank}d({_WINDOW}, ceil_mode, count_include_pad, divisor_override, *, {_MEAN})",
    )
    _(pooling.adaptive, f"F: adaptive_max_pool{_rank}d(x, output_size, *, {_MAX})")
    _(pooling.adaptive, f"F: adaptive_avg_pool{_rank}d(x, output_size, *, {_MEAN})")

_ = functools.partial(_enter, Family.NORMS)
for _name, _fixed in (("softmax", "is_log=False"), ("log_softmax", "is_log=True")):
    _(norms.softmax, f"torch Tensor: {_name}(x, axis, dtype, *, {_fixed})")
    _(norms.softmax, f"F: {_name}(x, axis, _stacklevel, dtype, *, {_fixed})")
_(norms.layer_norm, "F torch: layer_norm(x, normalized_shape, weight, bias, eps, cudnn_enable)")
_(norms.rms_norm, "F torch: rms_norm")
_(norms.group_norm, "F torch: group_norm(x, num_groups, weight, bias, eps, cudnn_enable)")
_STATISTICS = "x, running_mean, running_var, weight, bias, training"
_(norms.batch_norm, f"F: batch_norm({_STATISTICS}, momentum, eps)")
_(norms.batch_norm, f"F: instance_norm({_STATISTICS}=True, momentum=0.1, eps=1e-5, *, spans_batch=False)")
_(norms.normalize, "F: normalize(x, order, axis, eps, out)")
_(norms.cosine_similarity, "F torch: cosine_similarity")
_(losses.distance, "F: mse_loss(x, target)", "F: l1_loss(x, target, *, name='abs')")
_(losses.smooth_distance, "F: smooth_l1_loss(x, target)")
_(losses.huber, "F: huber_loss")
_(losses.divergence, "F: kl_div(x, target)")
_(losses.between_pairs, "F torch: pairwise_distance")
_(losses.binary_with_logits, "F: binary_cross_entropy_with_logits(x, target)")
_(losses.likelihood, "F: nll_loss(x, target)")
_(losses.cross_entropy, "F: cross_entropy(x, target)")

_ = functools.partial(_enter, Family.MOVEMENT)
_(shaping.permute, "np: transpose permute_dims", "xp: permute_dims", "torch: permute", "torch Tensor: t(x)")
_(shaping.permute, "ndarray: transpose(x, *axis)", "Tensor: permute(x, *axis)", "ndarray Tensor: .T")
_(shaping.swap_axes, "np ndarray torch Tensor: swapaxes", "torch Tensor: transpose swapdims")
_(shaping.swap_axes, "np xp: matrix_transpose(x, *, first=-1, second=-2)")
_(shaping.swap_axes, "ndarray Tensor: .mT(x, *, first=-1, second=-2)")
_(shaping.move_axes, "np torch Tensor xp: moveaxis", "torch Tensor: movedim")
_(shaping.reshape, "np torch xp: reshape", "ndarray Tensor: reshape(x, *shape)")
_(making.view, "Tensor: view(x, *shape)")
_(shaping.reshape_as, "Tensor: reshape_as")
_(shaping.view_as, "Tensor: view_as")
_(shaping.ravel, "np ndarray torch Tensor: ravel", "ndarray: flatten(x, order, *, copy=True)")
_(shaping.flatten, "torch Tensor: flatten")
_(shaping.unflatten, "torch Tensor: unflatten")
_(shaping.squeeze, "np ndarray xp: squeeze(x, axis)", "torch Tensor: squeeze(x, *axis, skips_others=True)")
_(shaping.expand_dims, "np xp: expand_dims", "torch Tensor: unsqueeze")
_(shaping.at_least, *[f"np torch: atleast_{rank}d(x, *, rank={rank})" for rank in (1, 2, 3)])
_(shaping.broadcast_to, "np torch Tensor xp: broadcast_to")
_(shaping.expand, "Tensor: expand(x, *shape)")
_(shaping.expand_as, "Tensor: expand_as")
_(shaping.tile, "np torch xp: tile", "Tensor: tile repeat(x, *repeats)")
_(shaping.repeat, "np ndarray xp: repeat", "torch Tensor: repeat_interleave")
_(shaping.flip, "np xp: flip(x, axis)", "torch Tensor: flip(x, *axis)")
_(shaping.flip, "np torch Tensor: flipud(x, *, axis=0)")
_(shaping.flip, "np torch Tensor: fliplr(x, *, axis=1)")
_(shaping.rotate, "np torch Tensor: rot90")
_(shaping.roll, "np torch Tensor xp: roll")
_(shaping.pixel_shuffle, "torch F: pixel_shuffle")
_(compositions.pixel_unshuffle, "torch F: pixel_unshuffle")
_(compositions.channel_shuffle, "torch F: channel_shuffle")
_(compositions.diagonal, "np ndarray torch Tensor: diagonal")
_(compositions.delete, "np: delete")
_(
    compositions.centre_frequencies,
    "np torch: fft.fftshift(x, axis)",
    "np torch: fft.ifftshift(x, axis, *, sign=-1)",
)
_(shaping.select, "torch Tensor: select")
_(shaping.narrow, "torch Tensor: narrow")
_(joining.concat, "np torch: concatenate concat(arrays, axis, out)", "torch: cat", "xp: concat")
_(joining.stack, "np torch xp: stack(arrays, axis, out)")
_(joining.stack_along, *[f"np torch: {letter}stack(arrays, *, axis={n})" for n, letter in enumerate("vhd")])
_(joining.stack_columns, "np torch: column_stack")
_(joining.append, "np: append")
_(joining.diff, "np torch Tensor xp: diff")
_(joining.gradient, "np: gradient(x, *spacing)")
_(joining.pad, "np xp: pad(x, pad_width, mode)")
_(joining.pad_last_axes, "F: pad")
_(resizing.interpolate, "F: interpolate")
_(making.triangle, "np torch Tensor xp: tril(x, k)", "np torch Tensor xp: triu(x, k, *, is_lower=False)")
_(elementwise.outer, "np torch Tensor: outer")
_(compositions.kronecker, "np: kron")
_(
    compositions.cross,
    "np: cross(x, other)",
    "np torch: linalg.cross",
    "torch Tensor: cross(x, other, axis=None)",
)

_ = functools.partial(_enter, Family.SPLITS)
_(shaping.unstack, "np xp: unstack", "torch Tensor: unbind")
_(shaping.split_at, "np: split(x, sections, axis, *, must_divide=True)", "np: array_split(x, sections, axis)")
_(shaping.split_at, "np: dsplit(x, sections, *, axis=2, must_divide=True)")
_(shaping.split_at, "torch Tensor: tensor_split(x, sections, axis)")
_(shaping.split_at, "np: vsplit(x, sections, *, axis=0, must_divide=True)")
_(shaping.split_columns, "np: hsplit")
_(shaping.grid, "np xp: meshgrid(*arrays, indexing='xy')", "torch: meshgrid(*arrays)")
_(shaping.split_by, "torch Tensor: split")
_(shaping.chunk, "torch Tensor: chunk")
_(shaping.broadcast_arrays, "np xp: broadcast_arrays(*arrays)", "torch: broadcast_tensors(*arrays)")

_ = functools.partial(_enter, Family.INDEXING)
_(indexing.take, "np ndarray xp: take(x, indices, axis, out, mode)", "torch Tensor: take(x, indices)")
_(indexing.take_along, "np xp: take_along_axis", "torch Tensor: take_along_dim(x, indices, axis=None)")
_(indexing.gather_along, "torch Tensor: gather")
_(indexing.index_select, "torch Tensor: index_select")
_(indexing.embedding, "F: embedding")
_(making.one_hot, "F: one_hot")
_(searching.isin, "np torch xp: isin(x, values, assume_unique, invert)")
_(searching.search, "np ndarray torch xp: searchsorted(edges, x, side)", "torch: bucketize(x, edges)")
_(searching.digitize, "np: digitize")
_(searching.interpolate, "np: interp")

_ = functools.partial(_enter, Family.ARRAYS)
_(
    making.asarray,
    "xp: asarray",
    "np: asarray asanyarray(x, dtype, order)",
    "np: array(x, dtype, *, copy=True)",
)
_(making.as_contiguous, "np: ascontiguousarray")
for _name in SCALAR_TYPES:
    _(making.as_scalar_type, f"np: {_name}(x, *, dtype='{_name}')")
_(making.copy, "np ndarray: copy(x, order)", "torch Tensor: clone")
_(making.to, "Tensor: to type_as(x, *targets)")
_(making.to_type, "Tensor: type")
_SHORT_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "bool": "bool",
}
_SHORT_NAMES |= {"long": "int64", "int": "int32", "short": "int16", "char": "int8", "byte": "uint8"}
_(making.to, *[f"Tensor: {name}(x, *, dtype='{dtype}')" for name, dtype in _SHORT_NAMES.items()])
_(making.to, "Tensor: cpu(x, *, targets=('cpu',))")
_(making.contiguous, "Tensor: contiguous")
_(making.detach, "torch Tensor: detach", "Tensor: .data")
_(making.reinterpret, "ndarray: view")
_(making.real, "np xp torch: real", "ndarray Tensor: .real")
_(making.imag, "np xp: imag", "ndarray: .imag")
_(making.full_like, "np torch xp: full_like(x, fill_value, dtype)", "Tensor: new_full(x, shape, fill_value)")
for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    _(making.full_like, f"np torch xp: {_name}_like(x, dtype, *, fill_value={_value})")
    _(making.full_like, f"Tensor: new_{_name}(x, *shape, fill_value={_value})")
    _(making.blank, f"xp: {_name}(shape, dtype, *, value={_value}.0)")
_(making.full, "xp: full")
_(making.arange, "xp: arange")
_(making.fill, "Tensor: fill_ copy_(x, value, non_blocking)", "Tensor: zero_(x, *, value=0)")
_(making.new_tensor, "Tensor: new_tensor(x, data)")
_(making.put_mask, "np: putmask")
_(making.copy_to, "np: copyto(x, value, casting, where)", "ndarray: fill(x, value)")

_ = functools.partial(_enter, Family.QUESTIONS)
_(making.rank, "np: ndim", "Tensor: dim ndimension")
_(making.shape_of, "np: shape")
_(making.count, "np: size", "torch Tensor: numel", "Tensor: nelement")
_(making.byte_count, "ndarray Tensor: .nbytes")
_(making.item_size, "ndarray Tensor: .itemsize", "Tensor: element_size")
_(making.has_kind, "torch Tensor: is_floating_point(x, *, kinds='f')")
_(making.has_kind, "torch Tensor: is_complex(x, *, kinds='c')", "np: iscomplexobj(x, *, kinds='c')")
_(making.is_on, "Tensor: .is_cuda(x, *, place='cuda')", "Tensor: .is_cpu(x, *, place='cpu')")
_(making.result_type, "np xp: result_type(*args)")
