"""The hashes of the index. Each formula serves NumPy, Python's integers, graphs and kernels alike.

Saved tables depend on them: a change needs a new version of the file.
"""

from __future__ import annotations

import os
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xops._ir.dtypes import DType
from xops._peek.texts import Texts

Word = TypeVar("Word", bound=Any)


def random_factors(count: int, word: DType) -> list[int]:
    """Odd numbers. They are drawn afresh, so that no set of labels can be bad twice or be made to be."""
    return (np.frombuffer(os.urandom(count * word.itemsize), word.numpy) | 1).tolist()


def hash_of(key: Word, first: Word | int, second: Word | int, word: DType) -> Word:
    """One to one, since the factors are odd. Multiplying alone fails on evenly spaced keys."""
    half = word.bits // 2
    mixed = key * first
    return (((mixed >> half) & ((1 << half) - 1)) ^ mixed) * second


def place_of(hashed: Word, bits: Word | int, word: DType) -> Word:
    return (hashed >> (word.bits - bits)) & ((1 << bits) - 1)


def term_of(word: Word, place: Word, seed: Word | int) -> Word:
    """What an unsigned `word` of a string adds to its key. The mixing is the last step of SplitMix64."""
    x = word + (place + 1) * seed
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def keys_of(texts: Texts, seed: int) -> NDArray[np.int64]:
    """Each string's key: its length times `seed`, plus the terms of its words."""
    words, places, counts = texts.words()
    sums = np.append(np.uint64(0), term_of(words, places.view(np.uint64), seed % 2**64).cumsum())
    return texts.bounds()[1] * seed + np.diff(sums[np.append(0, counts.cumsum())]).view(np.int64)
