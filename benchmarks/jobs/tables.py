"""Tables of features that are built, updated, opened and asked by label.

Labels are drawn as integers, and each peer spells them in the job's `form` before the clock starts.
"""

import tempfile
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

import xops
from benchmarks import draws
from benchmarks.peers.base import Peer, Spelling, Unsupported
from benchmarks.streams.peers.base import with_row_of_zeros
from benchmarks.workload import Array, Workload


def jobs():
    labels, values = Array("N", "int64", draws.labels), Array("N 8")

    def job(name, op, form, count, asked):
        queries, params = (
            Array("M", "int64", draws.queries, "N"),
            {"labels": labels, "values": values, "form": form},
        )
        reference = "pyarrow" if op == "open" else "pandas.Index"
        return Workload(
            f"{name}, {form}", op, (queries,), {"N": count, "M": asked}, params, "tables", reference=reference
        )

    for count in (1000, 100_000, 1_000_000):
        for form in ("Arrow strings", "polars strings"):
            yield job(f"batch from {count:,} labels", "look_up", form, count, 500_000)
    yield job("request of 100", "look_up", "a list of strings", 100_000, 100)
    for count in (10_000, 1_000_000):
        for form in ("integers", "a list of strings", "Arrow strings"):
            yield job(f"build of {count:,} labels", "build", form, count, 10)
    for form in ("integers", "Arrow strings"):
        yield job("update of 1,000 blocks", "update", form, 1_000_000, 1000)
        yield job("opening 10,000,000 labels", "open", form, 10_000_000, 10)


def spelled(numbers, form):
    numbers = np.asarray(numbers)
    if form == "integers":
        return numbers
    if form == "a list of strings":
        return [f"user{number}" for number in numbers.tolist()]
    import polars
    import pyarrow

    column = "user" + polars.Series(numbers).cast(polars.String)
    return column if form == "polars strings" else column.to_arrow().cast(pyarrow.string())


class Tables(Peer):
    """The jobs, for a peer that has `table(labels, values)`, and `rows(table, labels)` with zeros for a miss.

    Each job ends in a look-up, so that an index built lazily is paid for.
    """

    def column(self, numbers, form):
        return spelled(numbers, form)

    def _asking(self, run, form):
        return Spelling(run, before=partial(self.column, form=form))

    def look_up(self, labels, values, form):
        return self._asking(
            partial(self.rows, self.table(self.column(labels, form), self.array(values))), form
        )

    def build(self, labels, values, form):
        labels, values = spelled(labels, form), self.array(values)
        return self._asking(lambda asked: self.rows(self.table(labels, values), asked), form)


class XopsTables(Tables):
    def table(self, labels, values):
        return xops.Tensor.from_blocks("tensor<float>(id{},x[8])", {"id": labels}, values)

    def rows(self, table, labels):
        return xops.peek(table, {"id": labels})

    def update(self, labels, values, form):
        table, changed = self.table(spelled(labels, form), self.array(values)), np.unique(self.operands[0])
        labels, values = {"id": spelled(changed, form)}, self.array(-values[: len(changed)])
        return self._asking(lambda asked: self.rows(table.updated(labels, values), asked), form)

    def open(self, labels, values, form):
        self.folder = tempfile.TemporaryDirectory()
        path, like = Path(self.folder.name, "table.npz"), self.array(values[:1])
        self.table(spelled(labels, form), values).save(path)
        return self._asking(
            lambda asked: self.rows(xops.Tensor.load(path, mmap=True, like=like), asked), form
        )


class Dict(Peer):
    def look_up(self, labels, values, form):
        if form != "a list of strings":
            raise Unsupported(form)
        row_of, table = {x: row for row, x in enumerate(spelled(labels, form))}.get, with_row_of_zeros(values)
        return Spelling(
            lambda asked: table.take(np.fromiter(map(row_of, asked, repeat(-1)), int, len(asked)), 0),
            before=partial(spelled, form=form),
        )
