"""Writes Vespa's literal form, nested in the order of the type."""

from typing import Any

from xops._peek.contents import Contents, Numbers
from xops._peek.literal_tokens import write_address, write_label, write_numbers

Tree = Numbers | dict[str, "Tree"]  # a level for each mapped dimension


def write_literal(contents: Contents) -> str:
    type = contents.type
    blocks = contents.blocks(type)
    if not type.mapped:
        numbers = write_numbers(next(blocks)[1])
        body = numbers if type.indexed else f"{{{numbers}}}"
    elif len(type.mapped) > 1 and not type.indexed:
        entries = (f"{write_address(type.mapped, labels)}:{write_numbers(cell)}" for labels, cell in blocks)
        body = "{" + ", ".join(entries) + "}"
    else:
        tree: dict[str, Any] = {}
        for labels, cells in blocks:
            branch = tree
            for label in labels[:-1]:
                branch = branch.setdefault(label, {})
            branch[labels[-1]] = cells
        body = _write_tree(tree)
    return f"{type}:{body}"


def _write_tree(tree: Tree) -> str:
    if not isinstance(tree, dict):
        return write_numbers(tree)
    return (
        "{" + ", ".join(f"{write_label(label)}:{_write_tree(inner)}" for label, inner in tree.items()) + "}"
    )
