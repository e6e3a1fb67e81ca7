"""The choice of backend, and tools that find a graph which is used twice.

The operations themselves are private. Each picks a backend and differentiates through a single-use
Function, and modules such as those of `ngp.nn` validate their arguments and call them.
"""

from ngp.ops.core.backend import backends, current_backend, use_backend
from ngp.ops.core.stale_graph import check_graphs, explain_stale_graph

__all__ = ["backends", "check_graphs", "current_backend", "explain_stale_graph", "use_backend"]
