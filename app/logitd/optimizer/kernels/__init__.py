"""The loops over rows, compiled by Numba. Importing this package compiles them all, or loads them from the disk cache.

Kernels check no bounds, so their callers must pass arrays of matching shapes.
"""

from logitd.optimizer.kernels import columns, loss, rows, solvers, sparse

__all__ = ["columns", "loss", "rows", "solvers", "sparse"]
