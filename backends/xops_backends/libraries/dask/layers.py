"""A layer of Dask's graph that makes each task only when it is asked for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator

from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Task

from xops._ir.graph import Shape
from xops_backends.libraries.dask.declared import Key


class ChunkLayer(Layer):  # type: ignore[misc]  # Dask is not typed here
    """``task(key)`` for each index within `counts`. No task reads another of the same layer."""

    has_legacy_tasks = False

    def __init__(self, name: str, counts: Shape, task: Callable[[Key], Task]) -> None:
        super().__init__()
        self.name, self._counts, self._task = name, counts, task
        self._made: dict[Key, Task] = {}

    def __len__(self) -> int:
        return math.prod(self._counts)

    def __iter__(self) -> Iterator[Key]:
        return itertools.product([self.name], *map(range, self._counts))  # type: ignore[return-value]

    def __contains__(self, key: object) -> bool:
        return (
            isinstance(key, tuple)
            and len(key) == len(self._counts) + 1
            and key[0] == self.name
            and all(i in range(count) for i, count in zip(key[1:], self._counts))
        )

    def __getitem__(self, key: Key) -> Task:
        if key not in self._made:
            if key not in self:
                raise KeyError(key)
            self._made[key] = self._task(key)
        return self._made[key]

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> set[Key]:
        return set(self)

    def cull(
        self, keys: Collection[Key], all_hlg_keys: Collection[Hashable]
    ) -> tuple[Layer, dict[Key, set[Hashable]]]:
        tasks = {key: self[key] for key in keys if key in self}
        kept = MaterializedLayer(tasks, self.annotations, self.collection_annotations)
        return kept, {key: set(task.dependencies) for key, task in tasks.items()}

    def __reduce__(self) -> tuple[object, ...]:
        return MaterializedLayer, (dict(self), self.annotations, self.collection_annotations)
