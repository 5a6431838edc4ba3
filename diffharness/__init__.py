"""Differential testing of tensor ops, with no tolerance to set.

The names in `__all__` are the public Python interface; the submodules are internal. Importing
this package imports no framework, not even NumPy.
"""

from .adapter import Adapter, AdapterSpec, Call, Support

__all__ = ["Adapter", "AdapterSpec", "Call", "Support"]
__version__ = "0.1.0"
