"""The rules of each kind of node, one file to a kind. `base.Kind` says which rules there are."""

from xops._passes.kinds import apply, bags, checks, external, folded, leaves, scatter, take, view, windows  # noqa: F401
from xops._passes.kinds.base import KINDS, Backward, Kind, Lowerer, Request, Steps, kind_of

__all__ = ["KINDS", "Backward", "Kind", "Lowerer", "Request", "Steps", "kind_of"]
