"""The odd arrays that tests/rules leaves out: subclasses, and tensors that are not plain memory."""

import warnings

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.matrix import lay_out
from tests.rules.ops import X, every_op, every_op_with_out, unchanged
from tests.rules.test_inputs import big_endian, field_of_a_record, read_only, unaligned

POSITIONS = np.arange(X.size).reshape(X.shape) % 20
# The public functions that `every_op` lacks.
OTHERS = {
    "unpool": lambda x: xops.unpool(x, POSITIONS.tolist(), (6, 20), axes=1),
    "calibrate": lambda x: xops.calibrate(x, "int8", axis=1).scale,
    "cast": lambda x: xops.cast(x, xops.QType("int4", 2)).data,
    "peek": lambda x: xops.peek(x, {0: [4, 0, 9.5]}),
    "from_blocks": lambda x: xops.peek(
        xops.Tensor.from_blocks("tensor<float>(a{},b[17])", {"a": list("uvwxyz")}, x), {"a": ["y", "a"]}
    ),
    "erf": xops.erf,
    "sigmoid": xops.sigmoid,
}


class Tagged(np.ndarray):
    pass


def subclass(array):
    return array.view(Tagged)


def reversed_in_memory(array):
    return lay_out(array, (-4, -24))[1]


@pytest.mark.rows("numpy")
@pytest.mark.parametrize("name", OTHERS)
def test_unusual_numpy_memory(backend, name):
    for convert in (big_endian, field_of_a_record, read_only, unaligned, subclass, reversed_in_memory):
        backend.check(OTHERS[name](convert(X)), OTHERS[name](X))
    if name in ("cast", "from_blocks"):  # a QArray or a Tensor has no mask
        with refused(TypeError, name, "mask"):
            OTHERS[name](np.ma.masked_array(X))
    else:
        backend.check(np.asarray(OTHERS[name](np.ma.masked_array(X))), OTHERS[name](X))


@every_op
@pytest.mark.rows("numpy")
def test_a_subclass_gives_a_plain_array(backend, op):
    call = op(X)
    call.compare(backend, call.run(subclass))


@every_op
@pytest.mark.rows("numpy")
def test_any_byte_but_zero_is_true(backend, op):
    x = (X * 4).astype("int8")
    call = op(x != 0)
    call.compare(backend, call.run(lambda array: x.view(bool) if array.dtype == bool else array))


def tensors_that_are_refused(torch):
    x = torch.tensor(X)
    with warnings.catch_warnings(action="ignore"):  # torch calls several of these prototypes
        return [
            ("sparse", x.to_sparse()),
            ("sparse", x.to_sparse_csr()),
            ("nested", torch.nested.nested_tensor(list(x))),
            ("mask", torch.masked.masked_tensor(x, x > 0)),
            ("support", torch.quantize_per_tensor(x, 0.5, 0, torch.qint8)),
        ]


@every_op
@pytest.mark.no_kernel
@pytest.mark.rows("torch")
def test_sparse_nested_masked_and_quantized_tensors(backend, op):
    call = op(X)
    for word, x in tensors_that_are_refused(backend.xp):
        with refused(TypeError, call.name, word):
            call.run(lambda array, x=x: x if array is X else backend.asarray(array))


@pytest.mark.no_kernel
@pytest.mark.rows("torch")
@pytest.mark.parametrize("name", OTHERS)
def test_the_other_functions_refuse_those_tensors_too(backend, name):
    for word, x in tensors_that_are_refused(backend.xp):
        with refused(TypeError, name, word):
            OTHERS[name](x)


@every_op_with_out
@pytest.mark.rows("torch")
def test_autograd_notices_a_write_through_out(backend, op):
    torch, call = backend.xp, op(X)
    out = backend.asarray(call.expected)
    for _ in range(2):  # the second call has a plan
        loss = (torch.ones(out.shape, requires_grad=True) * out).sum()
        call.run(backend.asarray, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@every_op_with_out
@pytest.mark.rows("torch")
def test_an_inference_tensor_is_read_only_outside_inference_mode(backend, op):
    call = op(X)
    with backend.xp.inference_mode():
        out = backend.asarray(call.expected) * 0
        call.compare(backend, call.run(backend.asarray, out=out))
    with refused(ValueError, call.name, "read-only"):
        call.run(backend.asarray, out=out)


@pytest.mark.no_kernel
@pytest.mark.rows("torch")
def test_out_with_the_negative_bit(backend):
    out = backend.asarray(1j * X).conj().imag
    with xops.route("auto"):
        backend.check(xops.cast(backend.asarray(X + 1), "float32", out=out), X + 1)


@every_op_with_out
@pytest.mark.rows("numpy")
def test_out_made_read_only_after_a_call(backend, op):
    call = op(X)
    out = call.run(unchanged, out=np.zeros_like(call.expected))
    out.flags.writeable = False
    with refused(ValueError, call.name, "read-only"):
        call.run(unchanged, out=out)


@pytest.mark.slow
@pytest.mark.rows("numpy-kernel")
def test_more_than_2_to_the_31_elements(backend):
    """What the test of this name in tests/rules leaves out."""
    x = np.zeros((2**21 + 1, 1024), "uint8")
    x[-1, -3] = 9
    backend.check(xops.gather_reduce(x, [[0, 2**21]], "max"), x[-1:])
    backend.check(xops.peek(x, {0: np.array([2**21])}), x[-1:])
    backend.check(xops.gather_elements(x.reshape(1, -1), [[x.size - 3]], axis=1), np.uint8([[9]]))
    backend.check(xops.adaptive_pool(x, "sum", (1, 1)), np.uint64([[9]]))
    backend.check(xops.adaptive_pool(x.ravel(), "max", 7), np.uint8([0] * 6 + [9]))
    backend.check(xops.argmax_pool(x, x.shape)[1], [[x.size - 3]])
    backend.check(xops.cast(x, "int8")[-1], x[-1].astype("int8"))
    backend.check(xops.unpool(np.uint8([9]), [x.size - 3], (x.size,), axes=0)[-1024:], x[-1])


@pytest.mark.no_kernel
@pytest.mark.rows("torch-portable")
@pytest.mark.parametrize("op", ["sum", "mean", "min"])
def test_a_result_that_reads_nothing_has_a_gradient_of_zero(backend, op):
    x = backend.asarray(X).requires_grad_()
    bags = [([0, 1], [2]), ([], [0]), ([0], []), ([[], []], None)]
    results = [xops.gather_reduce(x, indices, op, offsets=offsets) for indices, offsets in bags]
    results += [xops.gather(x[:0], [1], mode="fill"), xops.unpool(x[0, :0], [], (3,), axes=0)]
    for result in results:
        backend.check(result, np.zeros(result.shape, "float32"))
        backend.check(backend.xp.autograd.grad(result.sum(), x)[0], 0 * X)


@pytest.mark.rows("torch")
def test_a_nan_that_a_norm_skips_has_a_gradient_of_zero(backend):
    x = backend.asarray([3, np.nan, 4]).requires_grad_()
    (slopes,) = backend.xp.autograd.grad(xops.pool(x, "lp", 3, skipna=True).sum(), x)
    backend.check(slopes, [0.6, 0, 0.8], rtol=1e-12)


@pytest.mark.rows("torch-portable")
def test_a_view_of_a_tensor_with_no_memory_has_no_address(backend):
    import torch

    zeros = torch._efficientzerotensor((4, 8))[1:]  # its `data_ptr` is its offset, 32
    with xops.route("auto"):
        xops.cast(torch.ones(4, 8)[1:], "int32")
        backend.check(xops.cast(zeros, "int32"), np.zeros((3, 8), "int32"))


@pytest.mark.rows("torch-portable")
def test_unpool_names_a_nested_tensor(backend):
    import torch

    with warnings.catch_warnings(action="ignore"):
        nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    with refused(TypeError, "unpool", "nested"):
        xops.unpool(nested, torch.zeros(2, 2, dtype=torch.int64), (2, 4), axes=1)
