"""JAX arrays. A call is the portable route under `jax.jit`, so it works under every transformation."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import jax
import numpy as np

from xops._cast.qarray import QArray, flattened, unflattened
from xops._cast.qtype import QType, assembled, parts_of
from xops._cast.quantized import Form
from xops._ir import dtypes, shortcuts
from xops._ir.graph import Require
from xops._runtime.dialects import Dialect
from xops._runtime.elements import Elements
from xops._runtime.library import Library
from xops._runtime.naming import naming
from xops._runtime.operands import HostData
from xops._runtime.plans import PortablePlan, Way
from xops_backends.libraries.jax.dialect import dialect_for
from xops_backends.libraries.jax.elements import JaxElements, Outcome
from xops_backends.libraries.jax.forms import FORMS

Operands: TypeAlias = "Sequence[jax.Array | np.ndarray | float | None]"
Computed = tuple[list[jax.Array], list[Outcome]]  # the results, and what each check found
Static = tuple[Form, tuple[float | None, ...]]  # of a QType: its form, and the parts that are numbers


def _is_traced(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


class JaxPlan(PortablePlan):
    def __init__(self, portable: PortablePlan) -> None:
        self._has_x64 = jax.config.jax_enable_x64
        results = list(map(dialect_for(self._has_x64).held, portable.results))
        super().__init__(portable.definition, portable.library, results, portable.single)
        self._requirements: list[Require] = []
        self._for_gradient = functools.partial(shortcuts.for_gradient, has_float64=self._has_x64)
        self._exact = jax.jit(self._evaluate)

    def _evaluate(self, operands: Operands) -> Computed:
        def by(way: Way) -> tuple[Computed, jax.Array | bool]:
            xp = JaxElements(False, True)
            results = self.evaluation(way, False, FORMS)(xp, operands)
            self._requirements = xp.requirements
            return (results, xp.outcomes), xp.shortcuts_held

        quick, held = by(shortcuts.taken)
        return (
            quick if held is True else jax.lax.cond(held, lambda: quick, lambda: by(shortcuts.unchecked)[0])
        )

    def _run(self, operands: Operands) -> Computed:
        with jax.enable_x64(True):
            return self._exact(operands)

    def compute(self, operands: Operands) -> list[jax.Array]:
        operands = [np.asarray(x) if isinstance(x, int | float) else x for x in operands]
        results, outcomes = (self._transformable if any(map(_is_traced, operands)) else self._run)(operands)
        for requirement, outcome in zip(self._requirements, outcomes):
            check = functools.partial(_check, self.op, requirement)
            if _is_traced(outcome.passed):
                # A callback is an effect, which neither `grad` nor the compiler drops.
                with jax.enable_x64(True):
                    jax.lax.cond(
                        outcome.passed, lambda _: None, functools.partial(jax.debug.callback, check), outcome
                    )
            else:
                check(outcome)
        return results

    def _transformable(self, operands: Operands) -> Computed:
        """The exact values, with the derivative of the graph in which a tie has one winner."""
        concrete = [None if _is_traced(x) else x for x in operands]

        def merged(traced: Operands) -> Operands:
            return [x if x is not None else other for x, other in zip(traced, concrete)]

        @jax.custom_jvp  # type: ignore[untyped-decorator]
        def values(traced: Operands) -> Computed:
            return self._run(merged(traced))

        def smooth(traced: Operands) -> list[jax.Array]:
            return self.evaluation(self._for_gradient, True)(JaxElements(True, self._has_x64), merged(traced))

        def derivative(primals: tuple[Operands], tangents: tuple[Operands]) -> tuple[Computed, Computed]:
            results, outcomes = values(*primals)
            return (results, outcomes), (
                jax.jvp(smooth, primals, tangents)[1],
                jax.tree.map(_no_change, outcomes),
            )

        values.defjvp(derivative)
        results, outcomes = values([x if _is_traced(x) else None for x in operands])
        return results, jax.lax.stop_gradient(outcomes)


def _no_change(x: jax.Array) -> np.ndarray:
    return np.zeros(x.shape, x.dtype if dtypes.resolve(x.dtype).is_float else jax.dtypes.float0)


def _check(op: str, requirement: Require, outcome: Outcome) -> None:
    if not outcome.passed:
        with naming(op):
            raise requirement.error(tuple(map(int, outcome.position)), *(x.item() for x in outcome.witnesses))


class Jax(Library[jax.Array]):
    def context(self) -> Hashable:
        return self, jax.config.jax_enable_x64

    def is_writable(self, x: jax.Array) -> bool:
        return False

    def device(self, x: jax.Array) -> None:
        return None  # JAX places the computation, and objects to a mix of devices itself

    def is_concrete(self, x: jax.Array) -> bool:
        return not _is_traced(x)

    def is_differentiated(self, x: jax.Array) -> bool:
        return _is_traced(x)  # a traced function may be differentiated later

    def own_plan(
        self, portable: PortablePlan, operands: Operands, outs: Sequence[jax.Array], route: str
    ) -> PortablePlan:
        return JaxPlan(portable)

    def elements(self, arrays: Sequence[jax.Array]) -> Elements[jax.Array]:
        return JaxElements(any(map(_is_traced, arrays)), jax.config.jax_enable_x64)

    def dialect(self, like: jax.Array) -> Dialect:
        return dialect_for(jax.config.jax_enable_x64)

    def stamp(self, x: jax.Array) -> Hashable | None:
        return "immutable"

    def from_host(self, values: np.ndarray, like: jax.Array) -> jax.Array:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return jax.numpy.asarray(values)

    def to_host(self, x: jax.Array) -> np.ndarray:
        return np.asarray(x)


def _flatten_qtype(qtype: QType) -> tuple[list[object], Static]:
    form, *numbers = parts_of(qtype)
    # A number stays a number: as a traced array it would be rounded to 32 bits, and weakly typed.
    fixed = tuple(x if isinstance(x, int | float) else None for x in numbers)
    leaves = [x.array if isinstance(x, HostData) else x for x, known in zip(numbers, fixed) if known is None]
    return leaves, (form, fixed)


def _unflatten_qtype(static: Static, leaves: Sequence[object]) -> QType:
    (form, fixed), arrays = static, (HostData(x) if type(x) is np.ndarray else x for x in leaves)
    return assembled(form, *(next(arrays) if x is None else x for x in fixed))


jax.tree_util.register_pytree_node(QType, _flatten_qtype, _unflatten_qtype)
jax.tree_util.register_pytree_node(
    QArray,
    lambda q: ((q.data, q.qtype), flattened(q).length),
    lambda length, parts: unflattened(parts[0], parts[1], length),
)

LIBRARY = Jax("jax")
