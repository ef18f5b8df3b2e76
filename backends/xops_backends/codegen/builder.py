"""Writes one LLVM function as text: values, variables, loops and branches.

Text is several times quicker to make than `llvmlite.ir`, and first calls wait for it. Only names
and numbers of xops' own go in.
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence

from xops._ir.dtypes import DType, bool_, float32, float64, int64, uint8
from xops_backends.codegen.machine import Machine

MOST_TABLE_REGISTERS = 4


def scalar_type(dtype: DType) -> str:
    """Small floats and complex numbers are carried as their bits."""
    if dtype is bool_:
        return "i1"
    return "float" if dtype is float32 else "double" if dtype is float64 else f"i{8 * dtype.itemsize}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(element: str, lanes: int) -> str:
    """A type as it appears in the name of an intrinsic."""
    return f"v{lanes}" * (lanes > 1) + {"float": "f32", "double": "f64"}.get(element, element)


def _literal(value: float, dtype: DType) -> str:
    if dtype is float32 or dtype is float64:
        return f"0x{struct.pack('>d', float(dtype.numpy.type(value))).hex()}"
    return str(bool(value)).lower() if dtype is bool_ else str(int(value))


def _binary(
    signed: str, unsigned: str = "", floating: str = "", reflected: bool = False
) -> Callable[[Vec, Operand], Vec]:
    def operator(self: Vec, other: Operand) -> Vec:
        a, b = self.builder.matched(*((other, self) if reflected else (self, other)))
        name = floating if a.is_float else signed if a.dtype.kind == "i" else unsigned or signed
        result = a.builder.value(f"{name} {a}, {b.ref}", bool_ if "cmp" in name else a.dtype, a.lanes)
        result.factors = (a, b) if name == "fmul" else ()
        return result

    return operator


class Vec:
    """`lanes` values of one dtype. One lane is a scalar, which stands for the same value in every lane.

    `//` and `%` truncate, so they are for operands that are not negative.
    """

    __slots__ = ("as_int32", "builder", "dtype", "factors", "few", "lanes", "ref")

    def __init__(self, builder: Builder, ref: str, dtype: DType, lanes: int = 1) -> None:
        self.builder = builder
        self.ref = ref
        self.dtype = dtype
        self.lanes = lanes
        self.factors: tuple[Vec, ...] = ()  # of a float product, which a sum may take in one step
        self.few: Vec | None = None  # if runs of lanes are known to hold one value, a lane of each run
        self.as_int32: Vec | None = None  # the same numbers, if they were converted from that

    @property
    def type(self) -> str:
        return vector_type(scalar_type(self.dtype), self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype is float32 or self.dtype is float64

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code has no truth while the code is being written")

    __add__, __radd__ = _binary("add", "", "fadd"), _binary("add", "", "fadd", True)
    __sub__, __rsub__ = _binary("sub", "", "fsub"), _binary("sub", "", "fsub", True)
    __mul__, __rmul__ = _binary("mul", "", "fmul"), _binary("mul", "", "fmul", True)
    __truediv__, __rtruediv__ = _binary("", "", "fdiv"), _binary("", "", "fdiv", True)
    __floordiv__, __rfloordiv__ = _binary("sdiv", "udiv"), _binary("sdiv", "udiv", "", True)
    __mod__, __rmod__ = _binary("srem", "urem"), _binary("srem", "urem", "", True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", "", "", True)
    __rshift__ = _binary("ashr", "lshr")
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lt__ = _binary("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _binary("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _binary("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _binary("icmp sge", "icmp uge", "fcmp oge")
    __eq__ = _binary("icmp eq", "", "fcmp oeq")  # type: ignore[assignment]
    __ne__ = _binary("icmp ne", "", "fcmp une")  # type: ignore[assignment]

    def __neg__(self) -> Vec:
        return self.builder.value(f"fneg {self}", self.dtype, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def splat(self, lanes: int) -> Vec:
        if self.lanes == lanes:
            return self
        if not self.ref.startswith("%"):
            return Vec(self.builder, f"splat ({self})", self.dtype, lanes)
        return self.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int]) -> Vec:
        """The lanes at `picks`. A pick of -1 is any value."""
        picks, machine = list(picks), self.builder.machine
        lanes = machine.vector_bytes // self.dtype.itemsize
        if machine.is_gpu or self.dtype is bool_ or not 1 < lanes < self.lanes:
            return self._shuffled(picks)
        # LLVM would move the lanes of more than two registers one by one.
        registers = [fenced(register) for register in self.split(machine.vector_bytes)]
        starts = range(0, len(picks), lanes)
        return concatenated([_picked(registers, picks[start : start + lanes]) for start in starts])

    def _shuffled(self, picks: Sequence[int], other: Vec | None = None) -> Vec:
        b, element = self.builder, scalar_type(self.dtype)
        if list(picks) == list(range(self.lanes)):
            return self
        left, right = (x.as_vector() for x in (self, self if other is None else other))
        mask = ", ".join([f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks])
        ref = b.emit(f"shufflevector {left}, {right}, <{len(picks)} x i32> <{mask}>")
        if len(picks) == 1:
            ref = b.emit(f"extractelement <1 x {element}> {ref}, i32 0")
        return Vec(b, ref, self.dtype, len(picks))

    def split(self, nbytes: int) -> list[Vec]:
        """Its consecutive parts of that size. The last is filled up with any values."""
        lanes = nbytes // self.dtype.itemsize
        picks = [*range(self.lanes), *[-1] * lanes]
        return [self._shuffled(picks[first : first + lanes]) for first in range(0, self.lanes, lanes)]

    def recast(self, dtype: DType) -> Vec:
        """The same bits, in another number of lanes."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.builder.value(f"bitcast {self} to {vector_type(scalar_type(dtype), lanes)}", dtype, lanes)

    def as_vector(self) -> str:
        """An operand of vector type, even for one lane."""
        if self.lanes > 1:
            return str(self)
        kind = f"<1 x {self.type}>"
        return f"{kind} {self.builder.emit(f'insertelement {kind} poison, {self}, i32 0')}"

    def any(self) -> Vec:
        if self.lanes == 1:
            return self
        if self.builder.machine.is_gpu:  # it has no mask registers, and would pack the bits by way of memory
            return functools.reduce(lambda a, b: a | b, [self.shuffle([lane]) for lane in range(self.lanes)])
        bits = self.builder.emit(f"bitcast {self} to i{self.lanes}")
        return self.builder.value(f"icmp ne i{self.lanes} {bits}, 0", bool_)


Operand = Vec | float  # a Python number takes the dtype of the values beside it
Scalar = Vec | int  # a coordinate or a size: a Python int if it is known while compiling, or else one lane


def fenced(x: Vec) -> Vec:
    """The same value, which LLVM can no longer trace back to what it was made from. It has whole words."""
    return x.builder.intrinsic("arithmetic.fence", x.recast(float32)).recast(x.dtype)


def _picked(registers: Sequence[Vec], picks: Sequence[int]) -> Vec:
    """At most a register of lanes, gathered from the `registers` two at a time."""
    lanes = registers[0].lanes
    first, *others = sorted({pick // lanes for pick in picks if pick >= 0}) or [0]
    if registers[0].builder.machine.is_arm and 2 <= len(others) < MOST_TABLE_REGISTERS:
        sources, size = [first, *others], registers[0].dtype.itemsize
        starts = [(sources.index(p // lanes) * lanes + p % lanes) * size if p >= 0 else 0 for p in picks]
        numbers = [start + byte for start in starts for byte in range(size)]
        numbers += [0] * (16 - len(numbers))
        found = from_table(
            [registers[source] for source in sources], registers[0].builder.constants(numbers, uint8)
        )
        return found.recast(registers[0].dtype)._shuffled(range(len(picks)))
    result, places = registers[first], [pick % lanes if pick // lanes == first else -1 for pick in picks]
    for source in others:
        places = [lanes + pick % lanes if pick // lanes == source else at for pick, at in zip(picks, places)]
        result = result._shuffled([*places, *[-1] * (lanes - len(picks))], registers[source])
        places = [lane if at >= 0 else -1 for lane, at in enumerate(places)]
    return result._shuffled(places)


def from_table(registers: Sequence[Vec], numbers: Vec) -> Vec:
    """NEON's `tbl`: the bytes of `registers` that have those 16 `numbers`, or 0 past their end."""
    b, table = numbers.builder, [register.recast(uint8) for register in registers]
    return Vec(
        b, b.call(f"llvm.aarch64.neon.tbl{len(table)}.v16i8", numbers.type, *table, numbers), uint8, 16
    )


def concatenated(parts: Sequence[Vec]) -> Vec:
    if len(parts) == 1:
        return parts[0]
    half = 1 << (len(parts) - 1).bit_length() - 1
    left, right = concatenated(parts[:half]), concatenated(parts[half:])
    lanes = max(left.lanes, right.lanes)
    a, b = (x._shuffled([*range(x.lanes), *[-1] * (lanes - x.lanes)]) for x in (left, right))
    return a._shuffled([*range(left.lanes), *range(lanes, lanes + right.lanes)], b)


def across(operation: str, x: Vec) -> Vec:
    """One of LLVM's reductions of all lanes."""
    if x.lanes == 1:
        return x
    kind = scalar_type(x.dtype)
    return Vec(
        x.builder,
        x.builder.call(f"llvm.vector.reduce.{operation}.{mangled(kind, x.lanes)}", kind, x),
        x.dtype,
    )


class Variable:
    """A value that loops and branches may change. LLVM keeps it in registers."""

    def __init__(self, initial: Vec) -> None:
        self._like = initial
        self._slot = initial.builder.stack_slot(initial.type)
        self.set(initial)

    def get(self) -> Vec:
        like = self._like
        return like.builder.value(f"load {like.type}, ptr {self._slot}", like.dtype, like.lanes)

    def set(self, value: Operand) -> None:
        like = self._like
        like.builder.do(
            f"store {like.builder.constant(value, like.dtype).splat(like.lanes)}, ptr {self._slot}"
        )


class Builder:
    """The body of one function. `declarations` may be shared by the functions of a module."""

    def __init__(self, machine: Machine, declarations: set[str] | None = None) -> None:
        self.machine = machine
        self.declarations = set() if declarations is None else declarations
        self.lane_moves = 0  # loads and stores of one lane, which LLVM will write out one by one
        self._defined: dict[str, str] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def name(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, text: str) -> str:
        name = self.name()
        self._lines.append(f"{name} = {text}")
        return name

    def value(self, text: str, dtype: DType, lanes: int = 1) -> Vec:
        return Vec(self, self.emit(text), dtype, lanes)

    def at_entry(self, text: str) -> str:
        """An instruction at the function's start, whose result is usable everywhere."""
        name = self.name()
        self._entry.append(f"{name} = {text}")
        return name

    def stack_slot(self, kind: str) -> str:
        return self.at_entry(f"alloca {kind}")

    def constant(self, value: Operand, dtype: DType = int64) -> Vec:
        return value if isinstance(value, Vec) else Vec(self, _literal(value, dtype), dtype)

    def constants(self, values: Sequence[float], dtype: DType = int64) -> Vec:
        if len(values) == 1:
            return self.constant(values[0], dtype)
        element = scalar_type(dtype)
        return Vec(
            self, f"<{', '.join([f'{element} {_literal(x, dtype)}' for x in values])}>", dtype, len(values)
        )

    def define(self, text: str) -> str:
        """Add a function or constant called @NAME to the module, once, and give its real name."""
        if text not in self._defined:
            self._defined[text] = name = self.name("@defined")
            self.declarations.add(text.replace("@NAME", name))
        return self._defined[text]

    def table(self, values: Sequence[float], dtype: DType) -> str:
        """The name of a constant array in the module."""
        items = ", ".join([str(self.constant(value, dtype)) for value in values])
        kind = f"[{len(values)} x {scalar_type(dtype)}]"
        return self.define(f"@NAME = private unnamed_addr constant {kind} [{items}], align 64")

    def matched(self, *operands: Operand) -> list[Vec]:
        """`operands` with one number of lanes, Python numbers taking the dtype of the values."""
        values = [x for x in operands if type(x) is Vec]
        dtype, lanes = (values[0].dtype, max([x.lanes for x in values])) if values else (int64, 1)
        return [self.constant(x, dtype).splat(lanes) for x in operands]

    def call(self, function: str, returns: str, *args: Vec | str, suffix: str = "") -> str:
        """Call an intrinsic or external function. `args` are values or "type ref" texts."""
        texts = [str(arg) for arg in args]
        kinds = [text[: text.index(">") + 1] if text[0] == "<" else _scalar_kind(text) for text in texts]
        self.declarations.add(f"declare {returns} @{function}({', '.join(kinds)})")
        text = f"call {returns} @{function}({', '.join(texts)}){suffix}"
        if returns != "void":
            return self.emit(text)
        self.do(text)
        return ""

    def intrinsic(self, name: str, *operands: Operand, flags: Sequence[str] = ()) -> Vec:
        """An intrinsic whose operands and result have one type."""
        like, *_ = values = self.matched(*operands)
        function = f"llvm.{name}.{mangled(scalar_type(like.dtype), like.lanes)}"
        return Vec(self, self.call(function, like.type, *values, *flags), like.dtype, like.lanes)

    def label(self, name: str) -> None:
        self._lines += [f"br label %{name}", f"{name}:"]

    def branch(self, condition: Vec, if_true: str, if_false: str, then: str) -> None:
        """End the block with a branch, and go on in the block `then`."""
        self._lines += [f"br {condition}, label %{if_true}, label %{if_false}", f"{then}:"]

    @contextlib.contextmanager
    def when(self, condition: Vec | bool) -> Iterator[None]:
        inside, after = self.name("then"), self.name("after")
        self.branch(self.constant(condition, bool_), inside, after, inside)
        yield
        self.label(after)

    def either(self, usually: Vec, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        """``if ... else``, laid out so that the first way takes no jump."""
        first, second, after = (self.name(role) for role in ("then", "else", "after"))
        self.branch(self.intrinsic("expect", usually, True), first, second, first)
        then()
        self._lines += [f"br label %{after}", f"{second}:"]
        otherwise()
        self.label(after)

    @contextlib.contextmanager
    def loop(self, start: Scalar, stop: Scalar, step: Scalar = 1) -> Iterator[Vec]:
        """``for i in range(start, stop, step)``, with a positive step."""
        if type(start) is int and type(stop) is int and type(step) is int and 0 < stop - start <= step:
            yield self.constant(start)
            return
        start, stop, step = self.matched(start, stop, step)
        before, body, latch, after = (self.name(role) for role in ("before", "body", "latch", "after"))
        following = self.name()
        self.label(before)
        self.branch(start < stop, body, after, body)
        i = self.value(f"phi {start.type} [{start.ref}, %{before}], [{following}, %{latch}]", start.dtype)
        yield i
        self.label(latch)
        self.do(f"{following} = add nsw {i}, {step.ref}")
        self.branch(Vec(self, following, i.dtype) < stop, body, after, after)

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Vec], None]]:
        """``while True``. It yields a function that leaves the loop if its condition is true."""
        body, after = self.name("body"), self.name("after")

        def leave_if(condition: Vec) -> None:
            stay = self.name("stay")
            self.branch(condition, after, stay, stay)

        self.label(body)
        yield leave_if
        self._lines += [f"br label %{body}", f"{after}:"]

    def function(self, header: str) -> str:
        """The finished text, for a header such as ``void @f(ptr %x)``."""
        return "\n".join([f"define {header} {{", *self._entry, *self._lines, "}"])


def _scalar_kind(text: str) -> str:
    kind, following, *_ = text.split(" ", 2)
    return f"{kind} {following}" if following.startswith("addrspace") else kind
