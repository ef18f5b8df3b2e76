"""PTX text as variables and functions. It knows the grammar, and no instruction."""

import re
from typing import NamedTuple


class UnknownPtx(NotImplementedError):
    """What the runner has not been taught. It never guesses."""


class Variable(NamedTuple):
    name: str
    space: str
    nbytes: int
    initial: bytes


class Registers(NamedTuple):
    """Names such as `tmp`, and `%r` for all of `%r<9>`."""

    names: list


class Label(NamedTuple):
    name: str


class Statement(NamedTuple):
    guard: str
    opcode: str
    operands: list
    text: str


class Function(NamedTuple):
    parameters: list  # a result comes first
    body: list


_IGNORED = re.compile(r"//.*|^\.(?:version|target|address_size) .*|\.pragma [^;]*;", re.MULTILINE)
_TOKEN = re.compile(
    r"""\s*(?:
        (?:@(!?[%\w]+)\s+)? ([a-z][\w.]*(?:::[\w.]+)*)(?![\w:]) \s*([^;]*);  # guard, opcode and operands
        | ([\w$]+):  # a label
        | ([^;{}]*\.(?:entry|func)\b[^;{}]*[;{] | [{}] | [^;]*;)  # a header, a brace or a declaration
    )""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^]]*\]|[^,\s]+")
_HEADER = re.compile(r"\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?")
_VARIABLE = re.compile(
    r"\.(param|local|shared|global|const)\s.*?\.[bsuf](\d+)\s+(?:\.\w+\s+(?:\d+\s+)?)*"
    r"([\w$]+)\s*(?:\[(\d*)\])?\s*(?:=\s*\{?([^};]*)\}?)?;?\s*$",
    re.DOTALL,
)


def number(text):
    """The bits of an integer, or of a float in hexadecimal."""
    return int(text[2:], 16) if text[:2] in ("0f", "0F", "0d", "0D") else int(text.rstrip("U"), 0) % 2**64


def parts(operand):
    """The names within braces or parentheses."""
    return re.findall(r"[^,\s{}()]+", operand)


def _variable(text):
    if not (match := _VARIABLE.search(text)):
        raise UnknownPtx(text)
    space, bits, name, count, values = match.groups()
    size = int(bits) // 8
    initial = b"".join(number(value).to_bytes(8, "little")[:size] for value in parts(values or ""))
    return Variable(name, space, size * int(count or 1), initial)


def _declaration(text):
    if text.startswith(".reg"):
        return Registers(re.findall(r"(?<![.\w<])[%a-zA-Z_][\w$]*", text))
    return _variable(text)


def parse(ptx):
    """The module's variables, and its functions by name. A brace within a body stays a string."""
    variables, functions, depth = [], {}, 0
    body = variables
    for guard, opcode, operands, label, other in _TOKEN.findall(_IGNORED.sub("", ptx).strip()):
        if opcode:
            body.append(Statement(guard, opcode, _OPERAND.findall(operands), f"{opcode} {operands}"))
        elif label:
            body.append(Label(label))
        elif other in ("{", "}"):
            depth += 1 if other == "{" else -1
            if depth:
                body.append(other)
            else:
                body = variables
        elif header := _HEADER.search(other):
            result, name, parameters = header.groups("")
            if other.endswith("{"):
                body, depth = [], 1
                declared = filter(str.strip, [result, *parameters.split(",")])
                functions[name] = Function(list(map(_variable, declared)), body)
        elif other != ";":
            body.append(_declaration(other))
    return variables, functions
