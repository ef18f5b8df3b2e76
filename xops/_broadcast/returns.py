"""From the stand-ins that a fused function returned to the call's result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.stand_in import Traced
from xops._broadcast.steps import Recorded
from xops._broadcast.trace import Trace
from xops._cast.qarray import Parts, QArray, data_of, data_of_out, finished, flattened_to_arrays
from xops._cast.qtype import QType, stand_ins_of, with_computed
from xops._runtime.adapters import library_of
from xops._runtime.dispatch import run
from xops._runtime.typing import HasDType


class Returned(NamedTuple):
    """What a function returned, apart from its operands."""

    # Of each result, or its data. Then what QArrays have besides: computed numbers, and any real values.
    definition: Recorded
    parts: Sequence[Parts | None] | None  # of each result that is a QArray; None if none is
    container: Callable[[Any], object] | None  # makes the result of several

    @staticmethod
    def of(trace: Trace, returned: Any) -> Returned:
        if type(returned) is Traced:
            return Returned(Recorded(((trace.value_of(returned)._step,), trace.read_sizes)), None, None)
        several = isinstance(returned, tuple | list)
        results = returned if several else (returned,)
        arrays = list(map(data_of, results))
        if set(map(type, arrays)) != {Traced}:
            _check_returned(returned, arrays)
        parts = [flattened_to_arrays(x) if type(x) is QArray else None for x in results]
        arrays += [x for q in parts if q for x in (*stand_ins_of(q.qtype), q.real) if x is not None]
        trace.trust(*arrays)  # the function has returned, and can change nothing now
        steps = tuple([trace.value_of(x)._step for x in arrays])
        container = list if type(returned) is list else getattr(type(returned), "_make", tuple)
        return Returned(
            Recorded((steps, trace.read_sizes)), parts if any(parts) else None, container if several else None
        )

    def computed(self, operands: Sequence[object], out: object) -> Any:
        if out is None:
            return self.result(run(self.definition, operands))
        outs = tuple(out) if isinstance(out, tuple | list) else (out,)
        if self.parts is None:
            run(self.definition, operands, outs)
            return out
        (steps, read_sizes), count = self.definition, len(self.parts)
        # These come first, since an out may be an input.
        extras = run(Recorded((steps[count:], read_sizes)), operands) if steps[count:] else ()
        parts = _completed(self.parts, iter(extras))
        targets = [
            data_of_out("broadcast", x, q.qtype, q.length) if q else x
            for x, q in zip(outs, itertools.chain(parts, itertools.repeat(None)))  # `run` counts them
        ]
        return self._joined(run(Recorded((steps[:count], read_sizes)), operands, tuple(targets)), parts, outs)

    def result(self, written: Sequence[HasDType]) -> Any:
        """From the arrays that its definition gave."""
        if self.parts is None:
            return self.container(written) if self.container else written[0]
        parts = _completed(self.parts, iter(written[len(self.parts) :]))
        return self._joined(written, parts, [None] * len(parts))

    def _joined(
        self, written: Sequence[object], parts: Sequence[Parts | None], outs: Sequence[object]
    ) -> Any:
        values = [finished(target, x, *q[1:]) if q else x for x, q, target in zip(written, parts, outs)]
        return self.container(values) if self.container else values[0]


def _completed(parts: Sequence[Parts | None], extras: Iterator[HasDType]) -> list[Parts | None]:
    return [
        q
        and Parts(q.data, with_computed(q.qtype, extras), q.length, None if q.real is None else next(extras))
        for q in parts
    ]


def _check_returned(returned: object, arrays: Sequence[object]) -> None:
    for x in arrays:
        if type(x) is QType:
            raise NotTraceable("returning a QType", "return its scale and zero_point, or the QArray")
        if isinstance(refusal := getattr(x, "refusal", None), NotTraceable):
            raise refusal
    if not arrays or not all(
        type(x) is Traced or library_of(x) or isinstance(x, np.generic | int | float) for x in arrays
    ):
        raise TypeError(f"broadcast: fn must return an array or a tuple of arrays, not {returned!r}")
