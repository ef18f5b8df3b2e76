"""A kernel as one list of the instructions of format.h. Calls are inlined, and vectors are taken apart."""

import collections
import re

import numpy as np

from tests.cuda.ptx.opcodes import Flag, Op, Space, Special, decode
from tests.cuda.ptx.parser import Label, Registers, Statement, UnknownPtx, number, parts

_UNWRITTEN = 0xA5A5A5A5A5A5A5A5
_SPECIAL = {f"%{name.lower()}{axis}": Special[name] for name in Special.__members__ for axis in ("", ".x")}
_ADDRESS = re.compile(r"\[\s*([^+\s\]]+)\s*(?:\+\s*(\S+)\s*)?\]")
_ALIGNMENT = 16  # of every variable


class Program:
    def __init__(self, variables, functions, entry):
        self.functions = functions
        self.code, self.texts = [], []  # for each instruction, its fields and its PTX
        self.registers = [0] * Special.SPECIALS  # their first values
        self.sizes = collections.Counter()  # of the spaces "param", "local" and "shared"
        self.tables = []  # the module's global variables
        self.has_barriers = False
        self.names = _SPECIAL | {variable.name: self.place(variable) for variable in variables}
        self.parameters = [(self.place(p), p) for p in functions[entry].parameters]
        scope = _Scope(self, {p.name: register for register, p in self.parameters})
        scope.assemble(functions[entry].body)
        scope.emit("exit")

    def register(self, value=_UNWRITTEN):
        self.registers.append(value)
        return len(self.registers) - 1

    def place(self, variable):
        """A register that holds its address."""
        if variable.space in ("global", "const"):
            content = bytearray(variable.initial.ljust(variable.nbytes, b"\0"))
            self.tables.append(np.frombuffer(content, "uint8"))
            return self.register(self.tables[-1].ctypes.data)
        start = -(-self.sizes[variable.space] // _ALIGNMENT) * _ALIGNMENT
        self.sizes[variable.space] = start + variable.nbytes
        return self.register(start)


class _Scope(dict):
    """One inlined copy of a function, and the register for each of its names."""

    def __init__(self, program, parameters, local=()):
        super().__init__(program.names | parameters)
        self.program = program
        self.declared = {"_", "(end)", "(scratch)"}  # an unused result, the label of `ret`, and a temporary
        self.local = set(local)  # the parameters of calls, which live in local memory
        self.guard, self.text = "1", ""  # of the statement at hand; one with no guard has a constant

    def __missing__(self, name):
        if isinstance(name, int) or name[0] in "-0123456789":
            self[name] = self.program.register(name % 2**64 if isinstance(name, int) else number(name))
        elif name in self.declared or name.rstrip("0123456789") in self.declared:
            self[name] = self.program.register()
        else:
            raise UnknownPtx(f"{name} in {self.text}")
        return self[name]

    def emit(self, opcode, d="_", a=0, b=0, c=0, e=0):
        fields, guard = decode(opcode), self.guard
        if guard[0] == "!":
            fields, guard = fields._replace(flags=fields.flags | 1 << Flag.GUARD_IS_NEGATED), guard[1:]
        self.program.code += (*fields, self[guard], self[d], self[a], self[b], self[c], self[e])
        self.program.texts.append(self.text)

    def assemble(self, body):
        labels = [item.name for item in body if type(item) is Label]
        if len(set(labels)) < len(labels):
            raise UnknownPtx("one label in several scopes")
        self.declared.update(labels)
        hidden = [{}]  # for each open brace, what its registers' names meant before
        for item in (*body, Label("(end)")):
            if type(item) is Statement:
                self.guard, self.text = item.guard or "1", item.text
                _LOWERINGS.get(item.opcode.partition(".")[0], _Scope.emit)(self, item.opcode, *item.operands)
            elif type(item) is Label:
                self.program.registers[self[item.name]] = len(self.program.texts)
            elif type(item) is Registers:
                self.declared.update(item.names)
                hidden[-1] |= {name: self.pop(name, None) for name in item.names}
            elif item == "{":
                hidden.append({})
            elif item == "}":
                self._restore(hidden.pop())
            else:
                self._declare(item)
        self.guard = "1"

    def _restore(self, registers):
        for name, register in registers.items():
            self[name] = self.program.register() if register is None else register

    def _declare(self, variable):
        if variable.space == "param":
            self.local.add(variable.name)
            variable = variable._replace(space="local")
        self[variable.name] = self.program.place(variable)

    # The instructions that are not just an opcode and some registers

    def _return(self, opcode):
        self.emit("bra", "(end)")

    def _call(self, opcode, *operands):
        (name,) = [operand for operand in operands if operand[0] != "("]
        if name == "__assertfail":
            return self.emit("trap")
        if name not in self.program.functions or self.guard != "1":
            raise UnknownPtx(self.text)
        parameters, body = self.program.functions[name]
        given = [self[part] for operand in operands if operand != name for part in parts(operand)]
        bound = dict(zip([parameter.name for parameter in parameters], given, strict=True))
        _Scope(self.program, bound, local=bound).assemble(body)

    def _move(self, opcode, target, source):
        if "{" not in target + source:
            return self.emit(opcode, target, source)
        pieces = parts(target if "{" in target else source)
        width = decode(opcode).bits // len(pieces)
        for i, piece in enumerate(pieces):
            if "{" in target:
                self.emit("bfe.u64", piece, source, i * width, width)
            else:
                self.emit("bfi.b64", target, piece, target, i * width, width)

    def _address(self, opcode, operand):
        base, offset = _ADDRESS.fullmatch(operand).groups("0")
        return opcode.replace(".param", ".local") if base in self.local else opcode, base, int(offset, 0)

    def _load_or_store(self, opcode, *operands):
        is_store = decode(opcode).op == Op.ST
        values, address = reversed(operands) if is_store else operands
        (opcode, base, offset), values = self._address(opcode, address), parts(values)
        if decode(opcode).space == Space.GENERIC and base[0] != "%":
            raise UnknownPtx(self.text)
        if base in values[:-1]:
            self.emit("mov.b64", "(scratch)", base)
            base = "(scratch)"
        size = decode(opcode).bits // 8
        for i, value in enumerate(values):  # the first has the alignment of the whole vector
            self.emit(opcode, value, base, offset + i * size, value, size * (1 if i else len(values)))

    def _atomic(self, opcode, *operands):
        target, address, value, *swapped = ("_", *operands) if opcode.startswith("red") else operands
        opcode, base, offset = self._address(opcode, address)
        self.emit("mov.b64", "(scratch)", *swapped)
        self.emit(opcode, "(scratch)", base, offset, value, decode(opcode).bits // 8)
        self.emit("mov.b64", target, "(scratch)")

    def _compare(self, opcode, target, a, b):
        low, *high = target.split("|")
        if bool(high) != opcode.endswith("x2"):
            raise UnknownPtx(self.text)
        self.emit(opcode, low, a, b)
        if high:
            self.emit("shr.b32", "(scratch)", a, 16)
            self.emit("shr.b32", "_", b, 16)
            self.emit(opcode, *high, "(scratch)", "_")

    def _barrier(self, opcode, name_or_mask):
        self.program.has_barriers = True
        self.emit(opcode)

    def _shuffle(self, opcode, target, value, lane, limits, mask):
        target, is_inside, *_ = *target.split("|"), "_"
        self.emit("mov.b32", "%shuffled", value)
        self._barrier("bar.warp.sync", mask)
        self.emit(opcode, target, 0, lane, limits, is_inside)
        self._barrier("bar.warp.sync", mask)


_LOWERINGS = {
    "ret": _Scope._return,
    "call": _Scope._call,
    "mov": _Scope._move,
    **dict.fromkeys(("ld", "ldu", "st"), _Scope._load_or_store),
    **dict.fromkeys(("atom", "red"), _Scope._atomic),
    "setp": _Scope._compare,
    **dict.fromkeys(("bar", "barrier"), _Scope._barrier),
    "shfl": _Scope._shuffle,
}
