"""An opcode such as `cvt.rzi.s32.f32` as the first fields of an Instruction in format.h."""

import enum
import functools
import re
from pathlib import Path
from typing import NamedTuple

from tests.cuda.ptx.parser import UnknownPtx


def _enum(name):
    members = re.search(rf"enum {name} {{([^}}]*)}}", Path(__file__).with_name("format.h").read_text("utf-8"))
    return enum.IntEnum(name, re.findall(r"\w+", members[1]), start=0)


Op, Kind, Rounding, Space, Shuffle = map(_enum, ("op", "kind", "rounding", "space", "shuffle"))
Flag, Outcome, Special, Fault = map(_enum, ("flag", "outcome", "special", "fault"))


class Opcode(NamedTuple):
    op: int
    result_kind: int
    result_bits: int
    kind: int
    bits: int
    flags: int
    rounding: int
    variant: int
    space: int


_LESS, _EQUAL, _GREATER, _UNORDERED = (1 << outcome for outcome in Outcome)
_ORDERED = {"eq": _EQUAL, "lt": _LESS, "gt": _GREATER}
_ORDERED |= {"ne": _LESS | _GREATER, "le": _LESS | _EQUAL, "ge": _GREATER | _EQUAL}
_COMPARISONS = {
    **_ORDERED,
    **{f"{name}u": outcomes | _UNORDERED for name, outcomes in _ORDERED.items()},
    "num": _LESS | _EQUAL | _GREATER,
    "nan": _UNORDERED,
}
_FLAGS = {name: Flag[name.upper()] for name in ("ftz", "sat", "relu", "hi", "wide", "cc", "wrap")}
_FLAGS |= {"NaN": Flag.NAN_WINS, "l": Flag.LEFT}
_SPACES = {name: Space[name.upper()] for name in ("global", "param", "local", "shared")} | {
    "const": Space.GLOBAL
}
_KINDS = {"b": Kind.UNSIGNED, "u": Kind.UNSIGNED, "s": Kind.SIGNED, "f": Kind.FLOAT, "bf": Kind.BFLOAT}
_TYPE = re.compile(r"(b|u|s|f|bf)(8|16|32|64)(x2)?")
_SYNONYMS = {"ret": "exit", "ldu": "ld", "red": "atom", "barrier": "bar"}
# Defaults, hints, the assembler's own business, and orderings, which hold anyway when threads take turns.
_WITHOUT_EFFECT = {"lo", "r", "clamp", "approx", "full", "uni", "nc", "v2", "v4", "sync", "aligned"}
_WITHOUT_EFFECT |= {"volatile", "relaxed", "gpu", "sys"}


@functools.cache
def decode(opcode):
    name, *words = opcode.replace("bar.warp", "bar_warp").replace("cvta.to", "cvta_to").split(".")
    name = _SYNONYMS.get(name, name).upper()
    types, flags, rounding, variant, space = [], 0, Rounding.RN, 0, Space.GENERIC
    for word in words:
        if match := _TYPE.fullmatch(word):
            types.append((_KINDS[match[1]], int(match[2])))
            flags |= bool(match[3]) << Flag.PACKED
        elif word == "pred":
            types.append((Kind.UNSIGNED, 1))
        elif re.fullmatch("r[nzmp]i?", word):
            rounding = Rounding[word[:2].upper()]
            flags |= word.endswith("i") << Flag.INTEGRAL
        elif word in _FLAGS:
            flags |= 1 << _FLAGS[word]
        elif word in _SPACES:
            space = _SPACES[word]
        elif word in _COMPARISONS and name in ("SET", "SETP"):
            variant = _COMPARISONS[word]
        elif word.upper() in Shuffle.__members__ and name == "SHFL":
            variant = Shuffle[word.upper()]
        elif word not in _WITHOUT_EFFECT and name == "ATOM":
            variant = _computing(word.upper(), words[-1].startswith(("f", "bf")), opcode)
        elif word not in _WITHOUT_EFFECT:
            raise UnknownPtx(f".{word} in {opcode}")
    (result_kind, result_bits), (kind, bits) = (types[0], types[-1]) if types else [(Kind.UNSIGNED, 64)] * 2
    op = Op[name] if name in Op.__members__ else _computing(name, kind >= Kind.FLOAT, opcode)
    if "sat" in words and max(kind, result_kind) < Kind.FLOAT:
        raise UnknownPtx(opcode)
    result_bits *= 2 if "wide" in words else 1
    return Opcode(op, result_kind, result_bits, kind, bits, flags, rounding, variant, space)


def _computing(name, is_float, opcode):
    if (op := Op.__members__.get(f"{'FLOAT' if is_float else 'INT'}_{name}")) is None:
        raise UnknownPtx(opcode)
    return op
