"""The rules of each kind of node, one file to a kind. `base.Kind` says which rules there are."""

from xops._passes.kinds import (  # noqa: F401
    apply,
    bags,
    checks,
    concat,
    folded,
    leaves,
    ranks,
    reshape,
    scatter,
    sorted,
    stencils,
    take,
    transpose,
    view,
    windows,
)
from xops._passes.kinds.base import KINDS, Backward, Kind, Lowerer, Request, Steps, kind_of

__all__ = ["KINDS", "Backward", "Kind", "Lowerer", "Request", "Steps", "kind_of"]
