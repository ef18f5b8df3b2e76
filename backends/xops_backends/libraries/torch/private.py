"""What torch has no public way to do. If these names go, every call counts as traced, which is safe."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

# Takes a shape, strides and a dtype, in half the time of `torch.empty_strided`.
empty_on_cpu: Any = None
# A GPU's current stream, for which the public `current_stream` builds an object.
stream_of: Any = {}.get

try:
    _transformed, _modes = torch._C._are_functorch_transforms_active, torch._C._len_torch_dispatch_stack
    _traced, _has_storage, _functional = (
        torch._C._is_tracing,
        torch._C._has_storage,
        torch._is_functional_tensor,
    )
    _function_modes = torch._C._len_torch_function_stack
    _pre_dispatch_modes = torch._ops._len_torch_dispatch_stack_pre_dispatch
    _is_zeros = torch.Tensor._is_zerotensor
    _forward_ad = torch.autograd.forward_ad
    _forward_ad._current_level  # noqa: B018
    empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu
    if torch.backends.cuda.is_built():
        stream_of = torch._C._cuda_getCurrentRawStream
    _is_blind = False
except AttributeError:
    _is_blind = True


def is_transforming() -> bool:
    """Whether a transform or a tracer is active."""
    if _is_blind or _transformed() or _modes() or _traced() or _forward_ad._current_level >= 0:
        return True
    # `make_fx(pre_dispatch=True)` has a stack of its own, which is slow to ask, and a function mode.
    return _function_modes() and _pre_dispatch_modes() > 0


def is_intercepting() -> bool:
    """Whether a mode sees each call of torch's functions, as that of a default device does."""
    return _is_blind or _function_modes()


def only_calls_forward(x: Any) -> bool:
    """Whether `x` is a module that has no hook, and no other way to be called."""
    modules = torch.nn.modules.module
    if type(x).__call__ is not modules.Module.__call__:
        return False
    try:
        hooks = x._forward_hooks or x._forward_pre_hooks or x._backward_hooks or x._backward_pre_hooks
        return not (hooks or x._compiled_call_impl or modules._has_any_global_hook())
    except AttributeError:
        return False


def is_functional() -> bool:
    """Whether a transform is active."""
    return _is_blind or _transformed() or _forward_ad._current_level >= 0


def is_wrapper(x: torch.Tensor) -> bool:
    """Whether `x` stands for another tensor, and has no memory."""
    return _is_blind or not _has_storage(x) or _functional(x)


@contextlib.contextmanager
def unseen_by_tracers() -> Iterator[None]:
    """What torch computes within this block is real, and no tracer's mode records it."""
    from torch.utils._python_dispatch import _disable_current_modes

    with _disable_current_modes():
        yield


def is_zeros(x: torch.Tensor) -> bool:
    """Whether `x` is one of autograd's tensors of zeros, which need no memory."""
    return _is_blind or _is_zeros(x)


def plain_apply(function: Any) -> Any:
    """The `apply` of an `autograd.Function`, without the Python that serves only `torch.func`."""
    return super(torch.autograd.Function, function).apply


def keep_dynamo_out(function: Any) -> None:
    """After a graph break Dynamo would trace the real call, down to its raw pointers. This stops it there."""
    function._torchdynamo_disable = True
    with contextlib.suppress(AttributeError):
        frames = torch._dynamo.eval_frame
        skip = frames.FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames.FrameExecStrategy(skip, skip))


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Gradients are recorded within this block, even inside an op, where torch has switched that off."""
    keys, exclude = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with (
        exclude(keys.AutogradFunctionality, False),
        exclude(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield


def compare_with_symbols(kind: type) -> None:
    """Have Dynamo call the methods of `kind` when one is compared with a symbol.

    By itself it takes any object to differ from every symbol, so ``x == n`` would be False.
    """

    def compared(method: str, reflected: bool, tx: Any, left: Any, right: Any) -> Any:
        own, symbol = (right, left) if reflected else (left, right)
        return own.call_method(tx, method, [symbol], {}) if own.python_type() is kind else None

    with contextlib.suppress(AttributeError, KeyError):
        variables = torch._dynamo.variables
        pair, builtin = (
            (variables.UserDefinedObjectVariable, variables.SymNodeVariable),
            variables.BuiltinVariable,
        )
        for name, mirrored in zip(("lt", "le", "eq", "ne", "ge", "gt"), ("gt", "ge", "eq", "ne", "le", "lt")):
            builtin._binop_handlers()[getattr(operator, name)][:0] = [
                (pair, functools.partial(compared, f"__{name}__", False)),
                (pair[::-1], functools.partial(compared, f"__{mirrored}__", True)),
            ]
        builtin.call_function_handler_cache.clear()


def find_within_tuples(kind: type) -> None:
    """Have Dynamo hand ``torch.cat((a, b))`` to the `__torch_function__` of `kind`, as it does for a list."""
    with contextlib.suppress(AttributeError):
        variables = torch._dynamo.variables
        flattened = variables.torch_function._flatten_vts

        def with_items(given: Any) -> list[Any]:
            found = flattened(given)
            tuples = [x for x in found if type(x) is variables.TupleVariable]
            objects = [
                x for each in tuples for x in each.items if type(x) is variables.UserDefinedObjectVariable
            ]
            return [*found, *[x for x in objects if x.python_type() is kind]]

        variables.torch_function._flatten_vts = with_items


def pass_for_tensor(kind: type) -> None:
    """Have Dynamo say that one of `kind` is a tensor, when `isinstance` or `is_tensor` asks outside xops."""
    with contextlib.suppress(AttributeError, KeyError):
        variables = torch._dynamo.variables
        handlers = variables.TorchInGraphFunctionVariable._get_handlers()
        is_instance, is_tensor = variables.BuiltinVariable.call_isinstance, handlers[torch.is_tensor]

        def passes(tx: Any, x: Any) -> bool:
            is_ours = tx.f_globals.get("__name__", "").partition(".")[0] in ("xops", "xops_backends")
            return type(x) is variables.UserDefinedObjectVariable and x.python_type() is kind and not is_ours

        def call_isinstance(self: Any, tx: Any, x: Any, kinds: Any) -> Any:
            if passes(tx, x) and issubclass(torch.Tensor, kinds.as_python_constant()):
                return variables.ConstantVariable.create(True)
            return is_instance(self, tx, x, kinds)

        def call_is_tensor(self: Any, tx: Any, x: Any) -> Any:
            return variables.ConstantVariable.create(True) if passes(tx, x) else is_tensor(self, tx, x)

        variables.BuiltinVariable.call_isinstance, handlers[torch.is_tensor] = call_isinstance, call_is_tensor
        variables.BuiltinVariable.call_function_handler_cache.clear()


def after_backward(callback: Callable[[], None]) -> None:
    """Call it once the backward pass that is running has ended."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)
