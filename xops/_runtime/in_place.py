"""A scatter into its own array, on the portable route. Its time follows the updates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xops._ir import graph
from xops._ir.graph import Node
from xops._ir.symbols import is_symbol
from xops._passes.forms import Forms
from xops._passes.kinds.array_scatters import changes
from xops._passes.portable import Evaluation
from xops._passes.scatters import changes_little
from xops._runtime.library import Library
from xops._runtime.operands import is_plain


class InPlace:
    def __init__(self, scatter: Node) -> None:
        self._scatter = scatter
        self._evaluations: dict[Forms, Evaluation] = {}

    @staticmethod
    def of(results: Sequence[Node]) -> InPlace | None:
        node = results[0]
        if type(node.op) is not graph.Scatter or node.op.start != "in place":
            return None
        has_symbols = any(map(is_symbol, (*node.shape, *node.args[1].shape)))
        return InPlace(node) if not has_symbols and changes_little(node) else None

    def __call__(self, library: Library[Any], operands: Sequence[Any], out: Any) -> bool:
        """Whether it has done the work."""
        arrays, found = [x for x in operands if not is_plain(x)], library.inspect(out)
        if not found[2] or found != library.inspect(arrays[0]) or not all(map(library.is_concrete, arrays)):
            return False
        xp = library.elements(arrays)
        if xp.differentiated:
            return False
        if xp.forms not in self._evaluations:
            self._evaluations[xp.forms] = Evaluation(self._scatter.args[1:], forms=xp.forms)
        updates, *positions = self._evaluations[xp.forms](xp, operands)  # copies, with every check made
        if 0 not in updates.shape:
            with xp.quietly():
                places, values = changes(xp, self._scatter, out, updates, positions)
                xp.put(out, places, values)
        return True
