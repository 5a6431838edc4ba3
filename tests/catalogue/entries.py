"""The whole catalogue."""

from . import faults, index, right

FAULTS = faults.FAULTS | index.FAULTS
RIGHT = right.RIGHT | index.RIGHT
assert len(FAULTS) == len(faults.FAULTS) + len(index.FAULTS), "two faults have one name"
