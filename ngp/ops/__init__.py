"""Operations on tensors: each picks a backend, and differentiates through a single-use Function.

Modules in `ngp.nn` and `ngp.volume` validate their arguments and call these.
"""

from ngp.ops.core.backend import backends, current_backend, use_backend
from ngp.ops.core.stale_graph import check_graphs, explain_stale_graph

__all__ = ["backends", "check_graphs", "current_backend", "explain_stale_graph", "use_backend"]
