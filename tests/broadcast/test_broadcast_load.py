"""What a BroadcastLoad becomes in LLVM code, and that the code generator knows every instruction."""

import re

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from xops import _forks
from xops._ir.dtypes import int16
from xops._ir.program import Access, Instruction, Program, Term
from xops._runtime import dispatch, replays
from xops_backends.codegen import axes, targets
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Builder
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.sites import Site
from xops_backends.cpu import jit, launch

ROWS, COLUMNS = 70, 301
# The operand under test is the only int16 array, so its reads can be told by their type.
SCALAR_READ, VECTOR_READ = r"= load i16,", r"= load <\d+ x i16>,"

on_the_cpu = pytest.mark.rows("numpy-kernel")


def spread(x):
    """Broadcast before it is converted, or the load's user would be the conversion."""
    xp = array_namespace(x)
    return xp.astype(xp.broadcast_to(x, (ROWS, COLUMNS)), xp.float32)


@pytest.fixture
def add(backend, monkeypatch):
    """Adds an operand to a matrix. Gives the program, the optimised inner loop, and the other code."""
    schedule, sources = launch.schedule, []

    def recorded(task, arguments, machine):
        scheduled = schedule(task, arguments, machine)
        sources.append(launch.source(scheduled, machine))
        return scheduled

    def run(shape, order="C"):
        operand = np.arange(np.prod(shape), dtype="int16").reshape(shape)
        matrix = np.ones((ROWS, COLUMNS), "float32", order)
        call = lambda a, b: spread(a) + b, operand, matrix
        dispatch._plans.clear()
        replays._families.clear()
        with monkeypatch.context() as patch:
            patch.setattr(launch, "schedule", recorded)
            backend.check(xops.broadcast(*call), operand + matrix)
        (source,) = sources
        with _forks.lock:
            code = str(targets.optimised(source, jit.host()))
        loop = inner_loop(code)
        return xops.explain(xops.broadcast, *call), loop, code.replace(loop, "")

    return run


def inner_loop(code):
    """The one block that adds vectors and branches back to itself."""
    blocks = re.findall(r"^([\w.]+):(.*?)(?:\n\n|\n})", code, re.MULTILINE | re.DOTALL)
    (loop,) = [text for name, text in blocks if "fadd <" in text and re.search(rf"label %{name}(,|$)", text)]
    return loop


@on_the_cpu
def test_it_is_a_scalar_read_outside_the_inner_loop(add):
    program, loop, rest = add((ROWS, 1))
    assert "BroadcastLoad" in program
    assert "i16" not in loop
    assert not re.search(VECTOR_READ, rest)
    # One for a row's whole vectors and one for its last, partial vector, unless LLVM merges them.
    assert len(re.findall(SCALAR_READ, rest)) in (1, 2)


@on_the_cpu
@pytest.mark.parametrize("shape", [(ROWS, COLUMNS), (1, COLUMNS)], ids=["nothing_grows", "first_axis_grows"])
def test_an_ordinary_operand_is_a_vector_read_inside_it(add, shape):
    program, loop, rest = add(shape)
    assert "BroadcastLoad" not in program
    assert re.search(VECTOR_READ, loop)
    assert not re.search(SCALAR_READ, loop)
    # Without masks, the last of a partial vector's pieces is one element.
    assert len(re.findall(SCALAR_READ, rest)) == (0 if jit.host().masks(2) else 1)


@on_the_cpu
def test_it_is_a_vector_read_if_the_inner_loop_runs_along_another_axis(add):
    program, loop, _ = add((ROWS, 1), order="F")
    assert "BroadcastLoad" in program
    assert re.search(VECTOR_READ, loop)


def lanes_of(instruction, item):
    """Of the value that `instruction` gives, where eight lanes run along the second of two axes."""
    site = Site((0, 0), 8, {1: tuple(range(8))})
    (value,) = Frame(Builder(jit.host())).run(Program((instruction,), (item,), (0,)), site)
    return value.lanes


def test_the_instruction_decides_and_not_the_strides():
    unknown_stride = Access(0, 0, (Term(1, 1, Argument(1)),))
    assert lanes_of(Instruction("BroadcastLoad", int16, (), 1), unknown_stride) == 1
    assert lanes_of(Instruction("Load", int16), unknown_stride) == 8


def test_the_broadcast_axis_follows_the_order_of_the_loops():
    column = Program((Instruction("BroadcastLoad", int16),), (Access(0, 0, (Term(0, 1, 2),)),), (0,))
    ordered = axes.regrouped(column, [[0], [1], [2]])
    assert ordered.instructions[0].detail == 2
    assert axes.regrouped(ordered, [[0], [1, 2]]).instructions[0].detail == 1
    assert axes.regrouped(ordered, [[1, 2], [0]]).instructions[0].detail is None


@pytest.mark.parametrize(
    ("kind", "error"),
    [("Unheard", AssertionError), ("StoreMaximum", NotImplementedError)],
)
def test_an_instruction_without_a_rule_is_an_error(kind, error):
    with pytest.raises(error, match=kind):
        lanes_of(Instruction(kind, int16), Argument(0))
