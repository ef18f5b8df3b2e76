"""The portable route: a graph, evaluated node by node through an array library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xops import _forks
from xops._ir import cast_rules, graph, shortcuts
from xops._ir.dtypes import float32, float64
from xops._ir.functions import FUNCTIONS
from xops._ir.graph import Node
from xops._ir.rewriting import as_input
from xops._ir.symbols import surely
from xops._passes.forms import Form, Forms, Own, with_forms
from xops._passes.kinds import kind_of
from xops._passes.kinds.arrays import ArrayNamespace

# A library's function of each of these names takes `out`, and no namespace corrects its value.
_IN_PLACE = {FUNCTIONS[name] for name in ("add", "subtract", "multiply", "divide", "negative", "exp", "tanh")}
_NEVER_VIEWS = _IN_PLACE | {FUNCTIONS[name] for name in ("erf", "sigmoid")}


class _Step(NamedTuple):
    node: Node
    evaluate: Callable[..., object]
    allocates: bool
    expiring: list[Node]  # the values that no later step needs
    spare: Node | None  # one of those, whose memory may take the result


class Evaluation:
    """The steps that compute some results, in the library's own `forms`, and with shortcuts gone `way`."""

    def __init__(
        self, results: Sequence[Node], way: Callable[[Node], Node] = shortcuts.unchecked, forms: Forms = ()
    ) -> None:
        self._way, self._forms = way, forms
        if forms and any(surely(size == 0) for node in graph.in_order(results) for size in node.shape):
            forms = ()  # libraries differ on empty arrays, and there is no time to gain
        self.results = with_forms(results, [*forms, self._resolved])
        self.nodes = graph.in_order(self.results)
        self._fallbacks: dict[Node, Evaluation] = {}

    def _resolved(self, node: Node) -> Node | None:
        return self._way(node) if type(node.op) is graph.Shortcut else None

    @_forks.cached_property
    def _steps(self) -> list[_Step]:
        last_user = {arg: node for node in self.nodes for arg in node.args if arg not in self.results}
        viewed = {arg for node in self.nodes if node.element not in _NEVER_VIEWS for arg in node.args}
        expiring: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for arg, node in last_user.items():
            expiring[node].append(arg)

        def step(node: Node) -> _Step:
            if type(node.op) is Own:
                return _Step(node, _own_value, node.op.allocates, expiring[node], None)
            kind, spare = kind_of(node), None
            if node.element in _IN_PLACE and node.shape and node.dtype in (float32, float64):
                free = (arg for arg in expiring[node] if arg.shape and arg not in viewed)
                spare = next((arg for arg in free if arg.dtype is node.dtype and _is_new(arg)), None)
            return _Step(node, kind.evaluate, kind.allocates(node), expiring[node], spare)

        return list(map(step, self.nodes))

    def __call__(self, xp: ArrayNamespace, operands: Sequence[object]) -> list[Any]:
        with xp.quietly():
            values, owners = self._values(xp, operands)
        results = []
        for node in self.results:
            results.append(xp.result(values[node], copy=node not in owners))
            owners.discard(node)
        return results

    def _values(self, xp: ArrayNamespace, operands: Sequence[object]) -> tuple[dict[Node, Any], set[Node]]:
        """Those of the results, and the nodes whose value has memory of its own."""
        values: dict[Node, Any] = {}
        owners: set[Node] = set()
        for node, evaluate, allocates, expiring, spare in self._steps:
            args = [values[arg] for arg in node.args]
            if spare and xp.overwrites:
                values[node] = getattr(xp, node.op.function.name)(*args, out=values[spare])
                owners.add(node)
            else:
                value = evaluate(xp, node, args, operands)
                values[node] = value = self._declined(xp, node, args, operands) if value is None else value
                same = [arg for arg, given in zip(node.args, args) if value is given]
                if (same[0] in owners and same[0] in expiring) if same else allocates:
                    owners.add(node)
            for arg in expiring:
                del values[arg]
        return values, owners

    def _declined(
        self, xp: ArrayNamespace, node: Node, args: Sequence[object], operands: Sequence[object]
    ) -> object:
        """The value of what `node` replaced. Its `args` follow the operands, so none is computed again."""
        if node not in self._fallbacks:
            known = {arg: as_input(arg, len(operands) + i) for i, arg in enumerate(node.op.given)}
            replaced = node.op.replaced
            tried = 1 + next(i for i, form in enumerate(self._forms) if form(replaced))
            spared = [_sparing(replaced, form) for form in self._forms[:tried]]
            forms: Forms = (known.get, *spared, *self._forms[tried:])
            self._fallbacks[node] = Evaluation([replaced], self._way, forms)
        fallback = self._fallbacks[node]
        (result,), (values, owners) = fallback.results, fallback._values(xp, [*operands, *args])
        return (
            xp.result(values[result], True) if node.op.allocates and result not in owners else values[result]
        )


def _own_value(xp: ArrayNamespace, node: Node, args: Sequence[object], operands: Sequence[object]) -> object:
    return node.op.function(xp, *args)


def _sparing(spared: Node, form: Form) -> Form:
    return lambda node: None if node is spared else form(node)


def _is_new(node: Node) -> bool:
    """Whether its value is sure to be an array that was made for it alone."""
    if node.element is cast_rules.convert:
        return node.args[0].dtype.is_integer
    return node.op.allocates if type(node.op) is Own else node.element in _NEVER_VIEWS
