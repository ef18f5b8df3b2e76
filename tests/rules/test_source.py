"""Rules for the source itself. import-linter checks the direction of imports."""

import ast
import collections
from pathlib import Path

import xops
import xops_backends

# The package of each file, which is its first folder, and the file's syntax tree.
SOURCES = [
    (root.name + "." + path.relative_to(root).parts[0], path, ast.parse(path.read_text("utf-8")))
    for root in (Path(xops.__file__).parent, Path(xops_backends.__file__).parent)
    for path in root.rglob("*.py")
]
NAMED_TUPLE_METHODS = {"_replace", "_make", "_fields", "_asdict"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_METHODS


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store):
            is_own = isinstance(node, ast.Name) or ast.unparse(node.value) == "self"
            yield from [getattr(node, "attr", None) or node.id] * is_own


def used_in(tree):
    """The names that are imported, or read from anything but `self`, which may have inherited them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            yield node.attr, node.lineno
        elif isinstance(node, ast.ImportFrom):
            yield from ((alias.name, node.lineno) for alias in node.names)


def test_no_private_name_is_used_outside_its_package():
    owners = collections.defaultdict(set)
    for package, _, tree in SOURCES:
        for name in filter(is_private, defined_in(tree)):
            owners[name].add(package)
    strays = [
        f"{path}:{line}: {name}"
        for package, path, tree in SOURCES
        for name, line in used_in(tree)
        if name in owners and package not in owners[name]
    ]
    assert len(owners) > 100 and not strays


def test_nothing_is_chosen_by_a_functions_name():
    def is_a_name(node):
        return isinstance(node, ast.Attribute) and node.attr == "__name__"

    def choices(node):
        if isinstance(node, ast.Compare):
            return [node.left, *node.comparators]
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
            return node.args
        return [getattr(node, "slice", None), getattr(node, "subject", None)]

    assert not [
        f"{path}:{node.lineno}"
        for _, path, tree in SOURCES
        for node in ast.walk(tree)
        if any(map(is_a_name, choices(node)))
    ]
