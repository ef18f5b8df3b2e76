"""A cache whose look-up costs no more than a dict's."""

from __future__ import annotations

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(dict[Key, Value]):
    """Drops its older half when full. Any thread may use it, with no lock for a fork to inherit."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def put(self, key: Key, value: Value) -> Value:
        if len(self) >= self.capacity:
            for old in list(self.copy())[: self.capacity // 2]:
                self.pop(old, None)
        self[key] = value
        return value


class RepeatCache(BoundedCache[Key, Value]):
    """For keys of which most never return. Keeping those would cost more, in the collector, than it saves."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._hashes = [0] * (2 * capacity)  # each has one place, where it replaces the last

    def has_met(self, key: Key) -> bool:
        """Whether this was probably asked of `key` before."""
        hashes, mark = self._hashes, hash(key)
        place = mark % len(hashes)
        earlier, hashes[place] = hashes[place], mark
        return earlier == mark
