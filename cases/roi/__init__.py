"""The cases of the six RoI ops.

`matrix` has the families and their axes. A family's `scenes` give the sizes, `geometry` places the
boxes, and `build` makes the case. `rejects` breaks one.
"""

from .matrix import families

__all__ = ["families"]
