"""pandas, polars and pyarrow on the tables."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.jobs.tables import Tables, spelled
from benchmarks.peers.base import Unsupported


def taken(values, rows):
    """Row -1 is zeros."""
    result = values.take(rows, 0)
    result[np.flatnonzero(rows < 0)] = 0
    return result


def pandas_index(labels):
    return pd.Index(labels.to_pandas() if isinstance(labels, pa.Array | pl.Series) else labels)


class Pandas(Tables):
    def column(self, numbers, form):
        return pandas_index(spelled(numbers, form))

    def table(self, labels, values):
        return pandas_index(labels), values

    def rows(self, table, labels):
        return taken(table[1], table[0].get_indexer(labels))

    def update(self, labels, values, form):
        index, changed = self.column(labels, form), self.column(np.unique(self.operands[0]), form)
        new = -values[: len(changed)]

        def run(asked):
            rows = index.get_indexer(changed)
            cells = np.concatenate([values, new[rows < 0]])
            cells[rows[rows >= 0]] = new[rows >= 0]
            return self.rows((index.append(changed[rows < 0]), cells), asked)

        return self._asking(run, form)


class Joining(Tables):
    """These keep no index, so they have no build: each look-up hashes the table's labels."""

    def build(self, labels, values, form):
        raise Unsupported("build")


class Polars(Joining):
    def column(self, numbers, form):
        return pl.DataFrame({"id": pl.Series(spelled(numbers, form))})

    def table(self, labels, values):
        return labels.with_columns(row=pl.int_range(len(labels), dtype=pl.Int32)), values

    def rows(self, table, labels):
        joined = labels.join(table[0], on="id", how="left", maintain_order="left")
        return taken(table[1], joined["row"].fill_null(-1).to_numpy())


class PyArrow(Joining):
    def column(self, numbers, form):
        labels = spelled(numbers, form)
        return labels.to_arrow() if isinstance(labels, pl.Series) else pa.array(labels)

    def table(self, labels, values):
        return labels, values

    def rows(self, table, labels):
        return taken(table[1], pc.index_in(labels, table[0]).fill_null(-1).to_numpy())

    def open(self, labels, values, form):
        """It maps an Arrow file, and scans the labels for the few that are asked for."""
        self.folder = tempfile.TemporaryDirectory()
        path, cells = (
            str(Path(self.folder.name, "table.arrow")),
            pa.FixedSizeListArray.from_arrays(values.ravel(), 8),
        )
        batch = pa.record_batch({"id": self.column(labels, form), "cells": cells})
        with pa.ipc.new_file(path, batch.schema) as file:
            file.write(batch)

        def run(asked):
            stored = pa.ipc.open_file(pa.memory_map(path)).get_batch(0)
            stored = stored.filter(pc.is_in(stored["id"], asked))
            return self.rows((stored["id"], stored["cells"].flatten().to_numpy().reshape(-1, 8)), asked)

        return self._asking(run, form)
